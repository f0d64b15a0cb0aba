"""Opening a URL that contains a secret, without putting it on a command line."""

import html
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_REDIRECT_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="refresh" content="0; url={url}">
<title>gleason</title>
<a href="{url}">Open the viewer</a>
</html>
"""


@contextmanager
def open_in_browser(url: str) -> Iterator[None]:
    """Open a file that redirects to `url` and that only this user can read; delete it on exit.

    Other users of the machine can read the browser's command line, which holds only the path.
    """
    with tempfile.TemporaryDirectory(prefix="gleason-") as directory:
        path = Path(directory, "viewer.html")
        path.touch(mode=0o600)
        path.write_text(_REDIRECT_PAGE.format(url=html.escape(url)), "utf-8")
        webbrowser.open(path.as_uri())
        yield

"""The `view` verb: read graded slides in a browser, and confirm or correct their grades."""

import logging
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from gleason.cohort.labels import match_slides, read_labels
from gleason.grading.record import read_record
from gleason.path_types import StrPath
from gleason.viewer.browser import open_in_browser
from gleason.viewer.server import serve_directory
from gleason.viewer.session import SessionConfig

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


def view(
    folder: StrPath,
    *,
    port: int = 0,
    open_browser: bool = True,
    reader: str | None = None,
    blind: bool = False,
    labels: StrPath | None = None,
) -> None:
    """Print the viewer's URL, and serve a results directory until interrupted.

    The reader's grades are saved in the directory's `corrections.csv`.

    Args:
        folder: The `out` directory of `grade`.
        port: The port on 127.0.0.1. 0 selects a free one.
        open_browser: Whether to open the viewer in the default browser.
        reader: The name under which readings are saved. Several readers form a panel.
        blind: Whether to hide each slide's result until the reader has saved a grade.
        labels: A table of reference grades, shown after each reading with a running kappa.

    Raises:
        SettingsError: `folder` holds no results, or `port` cannot be used.
        OutputError: The directory's record is damaged.
        TableError: `labels` cannot be read, or matches no slide.
    """
    session = SessionConfig(
        reader=" ".join((reader or "").split()),
        is_blind=blind,
        reference_grades=None if labels is None else _read_reference_grades(labels, Path(folder)),
    )
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        server = stack.enter_context(serve_directory(Path(folder), port, session))
        print(f"Viewer at {server.url} (Ctrl+C stops it)", flush=True)
        if open_browser:
            stack.enter_context(open_in_browser(server.url))
        while server.thread.is_alive():
            time.sleep(_POLL_SECONDS)  # Unlike Thread.join, this is interruptible on Windows.


def _read_reference_grades(labels: StrPath, directory: Path) -> dict[str, int]:
    """Rows without a result are kept, since `grade --watch` may add their slides."""
    table = read_labels(labels)
    matched = table.labels
    if slide_ids := read_record(directory).index_grades():
        match = match_slides(table, slide_ids)
        matched = match.labels
        for note in (*table.notes, *match.notes):
            logger.warning("%s", note)
    return {label.slide_id: label.grade for label in (*table.labels, *matched)}

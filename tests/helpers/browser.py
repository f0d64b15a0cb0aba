"""Chromium pages that fail the test on a script error or an unexpected request."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from tests.helpers.cohorts import skip_outside_ci


def launch_chromium():
    """Yield a browser; wrap this generator with `pytest.fixture`."""
    if not (executable := shutil.which("chromium")):
        skip_outside_ci("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def open_monitored_page(browser, *allowed_prefixes):
    """Open a page that may request only URLs that start with one of `allowed_prefixes`."""
    page, errors = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
    page.on(
        "request",
        lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url),
    )
    yield page
    page.close()
    assert not errors


def decode_image(image):
    return np.asarray(Image.open(io.BytesIO(image)).convert("RGB")).astype(int)

"""The viewer's page, in real Chromium."""

from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
from playwright.sync_api import expect

from gleason.results import SlideGrade, TileMaps
from gleason.viewer.browser import open_in_browser
from gleason.viewer.server import serve_directory
from tests.helpers.browser import decode_image, launch_chromium, open_monitored_page
from tests.helpers.cohorts import read_rows
from tests.helpers.graded import (
    AWKWARD_IDS,
    LARGE_MPP,
    MARKER,
    MARKER_SIDE,
    get_mask_bounds,
    make_grade,
    make_pattern_maps,
    write_large_slide,
    write_small_slide,
)
from tests.helpers.results import commit_results

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)

WAIT_UNTIL_RENDERED = """async (count) => {
  const { world, viewport } = (await import("./static/viewer.js")).stage.viewer;
  const isLoaded = (item) => !item.getOpacity() || item.getFullyLoaded();
  const isAtRest = () => viewport.getBounds().equals(viewport.getBounds(true));
  const deadline = Date.now() + 30000;
  for (let stableFrames = 0; stableFrames < 10; ) {
    await new Promise(requestAnimationFrame);
    const items = Array.from({ length: world.getItemCount() }, (_, i) => world.getItemAt(i));
    const isStable = items.length === count && items.every(isLoaded) && isAtRest();
    stableFrames = isStable ? stableFrames + 1 : 0;
    if (Date.now() > deadline) throw new Error(`${items.length} images have not finished loading`);
  }
}"""


browser = pytest.fixture(launch_chromium, scope="module")


@pytest.fixture
def open_viewer(browser, tmp_path):
    with ExitStack() as stack:

        def open_page(slides):
            commit_results(tmp_path / "out", slides)
            url = stack.enter_context(serve_directory(tmp_path / "out")).url
            page = stack.enter_context(open_monitored_page(browser, url, "data:", "blob:"))
            page.emulate_media(reduced_motion="reduce")
            page.goto(url)
            expect(page.locator("#save")).to_be_visible()
            return page

        yield open_page


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def capture_stage(page, image_count=2):
    page.evaluate(WAIT_UNTIL_RENDERED, image_count)
    return decode_image(page.locator("#slide").screenshot())


def test_overlay_aligns_at_full_zoom_in_far_corner(open_viewer, tmp_path):
    maps = make_pattern_maps([(0, 0), MARKER], [0, 1], side=MARKER_SIDE)
    page = open_viewer([(make_grade("large", 1), maps, write_large_slide(tmp_path / "large.tiff"))])
    page.evaluate(WAIT_UNTIL_RENDERED, 2)
    page.locator(".hotspots button").first.click()
    page.locator(".hotspot").evaluate("frame => frame.style.opacity = 0")
    press_keys(page, "z", "]", "]", "]", "]", "]")
    with_overlay = capture_stage(page)
    press_keys(page, "o")
    without_overlay = capture_stage(page)

    width, height = np.array(without_overlay.shape[1::-1]) / 2
    centred = np.array([width, height] * 2) + np.array([-1, -1, 1, 1]) * MARKER_SIDE / 2
    marker = get_mask_bounds(without_overlay[:-80].max(2) < 128)
    assert marker == pytest.approx(centred, abs=1)
    assert get_mask_bounds(with_overlay[..., 0] > with_overlay[..., 2] + 100) == pytest.approx(
        marker, abs=1
    )
    expect(page.locator("#scale")).to_have_text("20 µm")
    assert page.locator("#scale i").bounding_box()["width"] == pytest.approx(20 / LARGE_MPP, abs=1)


def test_viewer_is_operable_by_keyboard(open_viewer, tmp_path):
    view, name = write_small_slide(tmp_path / "core.tiff"), AWKWARD_IDS[0]
    attention = np.array([1, 2], np.float32)
    maps = TileMaps(
        np.array([(0, 0), (1024, 512)]), 256, {"attention": attention, "gate": -attention}
    )
    failed = SlideGrade("failed", "failed", "It is damaged.")
    page = open_viewer(
        [(make_grade("a", 5), maps, view), (make_grade(name, 2), maps, view), (failed, None, None)]
    )

    initial = capture_stage(page)
    for key in ("m", "[", "+", "ArrowLeft", "n"):
        before = capture_stage(page)
        press_keys(page, key)
        assert np.abs(capture_stage(page) - before).max() > 3, key
    press_keys(page, "c", "j", "k", "j")
    expect(page.locator("h1")).to_have_text(name)
    press_keys(page, "]")
    assert np.abs(capture_stage(page) - initial).mean() < 0.1
    press_keys(page, "3", "Enter", "/", *"fail", "Enter")
    expect(page.locator("#problem")).to_contain_text("no image")
    press_keys(page, "c", "0", "Enter")
    expect(page.locator("#progress")).to_have_text("3 of 3 read")
    corrections = tmp_path / "out" / "corrections.csv"
    assert {row["slide_id"]: row["isup_grade"] for row in read_rows(corrections)} == {
        "a": "5",
        name: "3",
        "failed": "0",
    }

    page.reload()
    expect(page.locator(".state")).to_have_text(["✓ Confirmed", "You: Group 3", "You: Benign"])
    expect(page.locator("h1")).to_have_text("failed")
    expect(page.locator("#withdraw")).to_be_enabled()
    page.press("#withdraw", "Enter")
    expect(page.locator("#progress")).to_have_text("2 of 3 read")

    corrections.write_text("something else")
    press_keys(page, "4", "Enter")
    expect(page.locator("#saved")).to_contain_text("failed was not saved")


def test_viewer_rejects_other_origin_that_knows_url(open_viewer, browser, tmp_path):
    viewer = open_viewer([(make_grade("a", 5), None, write_small_slide(tmp_path / "a.tiff"))])
    request_script = """async (slide) => {
      const checkSuccess = (promise) => promise.then(() => true, () => false);
      const image = Object.assign(new Image(), { src: slide + "image/9/0/0.jpg" });
      return [
        await checkSuccess(image.decode()),
        await checkSuccess(fetch(slide)),
        await checkSuccess(fetch(slide + "reading/0", { method: "PUT" })),
      ];
    }"""
    slide = viewer.url.partition("#")[0] + "slides/a/"
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as other:
        Thread(target=server.serve_forever, daemon=True).start()
        other.goto(f"http://127.0.0.1:{server.server_port}/")
        outcomes = other.evaluate(request_script, slide)
        server.shutdown()
    assert outcomes == [False, False, False]
    assert not (tmp_path / "out" / "corrections.csv").exists()
    assert viewer.evaluate(request_script, slide) == [True, True, True]


def test_viewer_shows_out_of_distribution_slide_as_uncertain(open_viewer, tmp_path):
    skin = make_grade("skin", 0, out_of_distribution=True)
    benign = make_grade("benign", 0, review_reasons=("ink",))
    page = open_viewer([(benign, None, None), (skin, None, None)])
    expect(page.locator("#worklist .badge")).to_have_text(["Uncertain", "Benign"])
    expect(page.locator(".verdict strong")).to_contain_text("Uncertain")
    expect(page.locator("[name=grade]:checked")).to_have_count(0)
    press_keys(page, "c")
    expect(page.locator("#saved")).to_contain_text("no grade to confirm")
    assert not (tmp_path / "out" / "corrections.csv").exists()


def test_redirect_file_opens_viewer(browser, tmp_path, monkeypatch):
    commit_results(tmp_path, [(make_grade("a", 5), None, None)])
    with serve_directory(tmp_path) as server, browser.new_page() as page:
        monkeypatch.setattr("webbrowser.open", lambda uri: page.goto(uri, wait_until="commit"))
        with open_in_browser(server.url):
            expect(page.locator("#panel h1")).to_have_text("a")

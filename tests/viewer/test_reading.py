"""Reading cases in Chromium: no reading is lost, and none is made by accident."""

import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from gleason.cohort.labels import SlideMetadata
from gleason.viewer.graded_directory import GradedDirectory
from gleason.viewer.server import serve_directory
from gleason.viewer.session import SessionConfig
from tests.helpers.browser import launch_chromium, open_monitored_page
from tests.helpers.cohorts import read_rows
from tests.helpers.graded import make_grade, make_pattern_maps, make_slide_view, write_small_slide
from tests.helpers.images import write_ome
from tests.helpers.results import commit_results

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)
browser = pytest.fixture(launch_chromium, scope="module")

LONG_ID = "S24-0001234_left_posterolateral_apex_level_2_rescan_0123456789abcdef"
GRADES = {"core-1": 5, "core-2": 4, LONG_ID: 2, "1023": 1, "p3": 1, "benign": 0}
CASES = {"core-1": "Case-1", "core-2": "Case-1", LONG_ID: "Case-10"} | {
    "benign": "Case-2",
    "absent": "Case-2",
}


@pytest.fixture
def results(tmp_path):
    commit_results(
        tmp_path / "out",
        [(make_grade(slide_id, grade), None, None) for slide_id, grade in GRADES.items()],
        {slide_id: SlideMetadata(case=case) for slide_id, case in CASES.items()},
    )
    return tmp_path / "out"


@pytest.fixture
def open_window(browser, results):
    with ExitStack() as stack:

        def open_page(**config):
            url = stack.enter_context(serve_directory(results, 0, SessionConfig(**config))).url
            page = stack.enter_context(open_monitored_page(browser, url, "data:", "blob:"))
            page.goto(url)
            expect(page.locator("#save")).to_be_visible()
            return page

        yield open_page


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def read_saved_grades(results):
    path = results / "corrections.csv"
    return {row["slide_id"]: row["isup_grade"] for row in read_rows(path)} if path.exists() else {}


def wait_for_state(page, text):
    expect(page.locator("[aria-current=true] .state")).to_have_text(text)
    expect(page.locator("#saved")).not_to_have_text("Saving…")


def add_mapped_slide(results, view, coords):
    grade = make_grade("core-1", 5, gleason_score="4+5", review_reasons=("ink hides 12%",) * 4)
    commit_results(results, [(grade, make_pattern_maps(coords, [1, 2, 3] * 2), view)])


def test_worklist_shows_cases_and_follows_readings_and_new_slides(open_window, results):
    page = open_window(reader="Kim")
    first, incomplete = (page.locator(".heading", has_text=name).first for name in ("-1", "-2"))
    expect(incomplete.locator(".badge")).to_have_text("Incomplete")
    expect(incomplete).to_contain_text("Missing: absent")
    expect(page.locator(".verdict")).to_contain_text("Triage: cancer")
    press_keys(page, "3", "Enter", "j")
    expect(page.locator("h1")).to_have_text("core-2")
    press_keys(page, "2", "Enter")
    expect(first.locator(".line")).to_have_text(
        ["ModelGrade group 5", "YouGrade group 3", "2 of 2 read"]
    )
    press_keys(page, "4")
    commit_results(results, [(make_grade("absent", 3), None, None)])
    expect(incomplete.locator(".badge")).to_have_text("Grade group 3")
    expect(page.locator("[name=grade]:checked")).to_have_value("4")
    case = read_rows(results / "cases.csv")[0]
    assert (case["isup_grade"], case["reader_isup_grade"]) == ("5", "3")


def test_selected_grade_survives_drag_arrows_and_navigation(open_window, results, tmp_path):
    add_mapped_slide(results, write_small_slide(tmp_path / "a.tiff"), [(0, 0)] * 6)
    page = open_window()
    press_keys(page, "3")
    page.drag_and_drop("#slide", "#slide", target_position={"x": 50, "y": 200})
    press_keys(page, "j")
    expect(page.locator("#saved")).to_contain_text("Group 3 is not saved")
    press_keys(page, "Enter")
    wait_for_state(page, "You: Group 3")
    page.click("[name=grade][value='2']")
    press_keys(page, "ArrowRight", "ArrowDown", "Enter")
    wait_for_state(page, "You: Group 2")
    assert read_saved_grades(results) == {"core-1": "2"}


def test_second_window_cannot_overwrite_unseen_reading(open_window, results):
    first, second = open_window(), open_window()
    press_keys(second, "1")
    press_keys(first, "3", "Enter")
    expect(second.locator("#progress")).to_have_text("1 of 6 read")
    press_keys(second, "Enter")
    expect(second.locator("#saved")).to_contain_text("saved as grade group 3 in another window")
    assert read_saved_grades(results) == {"core-1": "3"}
    press_keys(second, "Enter")
    wait_for_state(first, "You: Group 1")


def test_typed_id_opens_slide_and_saves_nothing(open_window, results):
    page = open_window()
    for slide_id in ("core-2", "1023", "p3"):
        page.keyboard.type(slide_id)
        press_keys(page, "Enter")
        expect(page.locator("h1")).to_have_text(slide_id)
        press_keys(page, "Escape")
    press_keys(page, "3", "+", "4", "Enter", "Escape", "Enter", "2", "Enter")
    wait_for_state(page, "You: Group 2")
    assert (results / "corrections-history.jsonl").read_text().count("\n") == 1


def test_confirm_asks_before_replacing_and_can_be_undone(open_window, results):
    page = open_window()
    press_keys(page, "3", "Enter", "c")
    expect(page.locator("#saved")).to_contain_text("press Enter to replace Group 3")
    press_keys(page, "Enter")
    wait_for_state(page, "✓ Confirmed")
    page.reload()
    expect(page.locator("#readings li")).to_have_count(2)
    press_keys(page, "Control+z")
    wait_for_state(page, "You: Group 3")
    assert read_saved_grades(results) == {"core-1": "3"}


def test_last_keys_decide_grade_under_latency(open_window, results, monkeypatch):
    page, change_reading = open_window(), GradedDirectory.change_reading

    def change_with_latency(*arguments):
        time.sleep(0.8)
        change_reading(*arguments)

    monkeypatch.setattr(GradedDirectory, "change_reading", change_with_latency)
    with page.expect_response("**/reading/5?*"):
        with page.expect_request("**/reading/5?*"):
            press_keys(page, "c")
        press_keys(page, "3")
    expect(page.locator("#progress")).to_have_text("1 of 6 read")
    press_keys(page, "Enter", "j")
    expect(page.locator("h1")).to_have_text("core-2")
    press_keys(page, "c", "3", "Enter")
    wait_for_state(page, "You: Group 3")
    assert read_saved_grades(results) == {"core-1": "3", "core-2": "3"}


def test_worklist_survives_excel_and_unreadable_corrections(open_window, results):
    (results / "corrections.csv").write_bytes(b"slide_id;isup_grade;note\r\ncore-1;2;pr\xfcfen\r\n")
    page = open_window()
    wait_for_state(page, "You: Group 2")
    (results / "corrections.csv").write_text("name\ncore-1\n")
    expect(page.locator("#notice")).to_contain_text("Save it as UTF-8 CSV")
    expect(page.locator("#worklist button")).to_have_count(6)


def test_search_prefers_whole_id_reports_no_match_and_clears(open_window):
    page = open_window()
    visible = page.locator("#worklist button:visible .id")
    press_keys(page, "/", *"Case-1")
    expect(visible).to_have_text(["core-1", "core-2"])
    press_keys(page, "0")
    expect(visible).to_have_text([LONG_ID])
    expect(page.locator(".heading:visible b")).to_have_text("Case-10")
    press_keys(page, "x")
    expect(page.locator("#empty")).to_contain_text("No slide or case matches")
    press_keys(page, "Escape")
    expect(visible).to_have_count(6)


def test_blind_multi_scene_slide_is_revealed_and_fits_screens(open_window, results, tmp_path):
    scene = np.full((512, 768, 3), (225, 160, 200), np.uint8)
    view = make_slide_view(write_ome(tmp_path / "a.ome.tif", (scene, "A", 0.5), (scene, "B", 0.5)))
    coords = [(scene.x + 256 * index, scene.y) for scene in view.scenes for index in range(3)]
    add_mapped_slide(results, replace(view, overview=None), coords)
    page = open_window(is_blind=True, reader="Kim", reference_grades={"core-1": 4})
    press_keys(page, "/", *"Case-1", "Enter")
    expect(page.locator("h1")).to_have_text("core-1")
    expect(page.locator(".badge, .verdict, .hotspots, #report:visible")).to_have_count(0)
    with page.expect_response(lambda response: "/maps/" in response.url and response.ok):
        press_keys(page, "c", "3", "Enter", "Escape")
    expect(page.locator(".verdict strong")).to_have_text("Grade group 5")
    expect(page.locator("#reference")).to_contain_text("Grade group 4")
    expect(page.locator("#agreement")).to_contain_text("0 of 1 slide")
    for width in (390, 768, 1024):
        page.set_viewport_size({"width": width, "height": 768})
        for selector in ("html", "#worklist", "#panel", "#reading"):
            overflow = page.eval_on_selector(selector, "e => e.scrollWidth - e.clientWidth")
            assert overflow <= 0, (selector, width)
    expect(page.locator(".hotspots button").last).to_be_in_viewport(ratio=1)
    expect(page.locator(".verdict strong")).to_be_in_viewport(ratio=1)

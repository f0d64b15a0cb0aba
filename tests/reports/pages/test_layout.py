"""The grading pages in a browser: what each kind of case shows, on screens and on paper."""

import re
from dataclasses import replace

import numpy as np
import pytest

from gleason.cohort.labels import Label
from gleason.evaluation.comparison import compare_methods
from gleason.pathology.cases import summarise_cases
from gleason.reports.pages.comparison import write_comparison
from gleason.reports.pages.index import write_index
from gleason.reports.pages.slide import write_slide_report
from gleason.reports.paths import get_case_report_path, get_slide_directory
from gleason.results import Measurements, PieceMeasurement, ReaderGrade, SlideGrade, TileMaps
from tests.helpers.browser import launch_chromium, open_monitored_page
from tests.helpers.graded import CARD, make_grade, make_pattern_maps, write_small_slide

pytestmark = pytest.mark.browser
browser = pytest.fixture(launch_chromium, scope="module")

LONG_ID = "S24-0001234_left_posterolateral_apex_level_2_rescan_0123456789abcdef"
CORE_IDS = [f"core{number:02}" for number in range(12)]
COORDS = np.array([(256 * x, 256 * y) for y in range(3) for x in range(6)])
REASON = "the grade could be anywhere from 2 to 5"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A results directory with a case of each kind."""
    directory = tmp_path_factory.mktemp("results")
    view = write_small_slide(directory / "slide.tiff")
    patterns = make_pattern_maps(COORDS, [1, 0, 2, 0, 3, 0] * 3)
    attention = TileMaps(COORDS, 256, {"attention": np.arange(18, dtype=np.float32)})
    pieces = PieceMeasurement(9, 0, counted=False), PieceMeasurement(8, 3, counted=True)
    measured = {"measurements": Measurements(38, 20, 3, 8, pieces=pieces), "gleason_score": "4+5"}
    no_file = replace(view, source=None)
    cases = {
        "twelve": [
            (make_grade(slide_id, 5, review_reasons=(REASON,), **measured), patterns, no_file)
            for slide_id in CORE_IDS
        ],
        LONG_ID: [(make_grade(LONG_ID, 5, review_reasons=(REASON,), **measured), patterns, view)],
        "benign": [(make_grade(slide_id, 0), None, None) for slide_id in ("b1", "b2")],
        "incomplete": [
            (make_grade("i1", 0), None, None),
            (SlideGrade("i2", "failed", f"{LONG_ID}.tiff: is truncated."), None, None),
        ],
        "uncertain": [
            (make_grade("u1", 0), None, None),
            (make_grade("skin", 0, out_of_distribution=True), None, None),
        ],
        "attention": [(make_grade("attention", 2), attention, None)],
    }
    slides = [slide for members in cases.values() for slide in members]
    for grade, maps, slide_view in slides:
        write_slide_report(directory, grade, CARD, maps, slide_view)
    grades = [grade for grade, _, _ in slides]
    case_of = {slide[0].slide_id: case for case, members in cases.items() for slide in members}
    readings = {slide_id: ReaderGrade(2, ("Dr Ng",)) for slide_id in [*CORE_IDS, LONG_ID]}
    readings |= {"core03": ReaderGrade(3, ("Dr Ng",)), "i1": ReaderGrade(0, ("Dr Ng",))}
    summaries = summarise_cases(grades, case_of, "biopsy", readings)
    write_index(directory, grades, CARD, summaries, readings=readings)
    return directory


@pytest.fixture
def page(browser, tmp_path_factory):
    with open_monitored_page(browser, tmp_path_factory.getbasetemp().as_uri(), "data:") as page:
        yield page


def open_case(page, directory, case_id):
    page.goto((directory / get_case_report_path(case_id)).as_uri())


def open_slide_report(page, directory, slide_id):
    page.goto((directory / get_slide_directory(slide_id) / "report.html").as_uri())


def get_headlines(page):
    return page.locator(".verdict strong").all_inner_texts()


def test_pages_do_not_overflow_narrow_screens(page, results):
    paths = [
        "report.html",
        *(get_case_report_path(case_id) for case_id in ("twelve", LONG_ID, "incomplete")),
        *(get_slide_directory(slide_id) / "report.html" for slide_id in (LONG_ID, "attention")),
    ]
    for path in paths:
        page.goto((results / path).as_uri())
        for width in (390, 768, 1024):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (path, width)
            for heading in page.get_by_role("columnheader", name="Needs review").all():
                box = heading.bounding_box()
                assert box["x"] + box["width"] <= width


def test_scale_bars_keep_their_length_and_avoid_labels(page, results):
    page.set_viewport_size({"width": 390, "height": 800})
    open_slide_report(page, results, LONG_ID)
    figures = page.locator(".close-ups figure").all()
    assert len(figures) == 6
    for figure in figures:
        image, scale, bar, caption = (
            figure.locator(selector).bounding_box()
            for selector in ("img", ".scale", ".scale-bar", "figcaption")
        )
        assert scale["y"] + scale["height"] <= caption["y"] + 0.01
        assert bar["width"] / image["width"] == pytest.approx(50 / 256, abs=0.005)


def test_slide_page_links_back_to_case_and_index(page, results):
    open_slide_report(page, results, "core03")
    assert get_headlines(page) == ["Grade group 5", "Grade group 3"]
    page.get_by_role("link", name="Case twelve").click()
    assert page.inner_text("h1") == "twelve"
    page.get_by_role("link", name="All results").click()
    assert page.url == (results / "report.html").as_uri()


def test_case_page_shows_every_core_and_prints_on_two_a4_pages(page, results):
    open_case(page, results, "twelve")
    assert get_headlines(page) == ["Grade group 5", "Grade group 3"]
    assert page.locator(".verdict .eyebrow").all_text_contents() == [
        "Model's grade",
        "Reader's grade",
    ]
    widths = page.locator(".cores img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert widths == [800] * 12
    assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == 2


@pytest.mark.parametrize(
    ("case_id", "headlines"),
    [
        ("benign", ["Benign"]),
        ("incomplete", ["Incomplete", "Incomplete"]),
        ("uncertain", ["Uncertain"]),
        ("attention", ["Grade group 2"]),
    ],
)
def test_case_is_headed_alike_on_its_page_and_the_index(page, results, case_id, headlines):
    open_case(page, results, case_id)
    assert get_headlines(page) == headlines
    assert page.locator(".verdict.grade-0").count() == (case_id == "benign")
    assert ("not a map of cancer" in page.inner_text("main")) == (case_id == "attention")
    page.goto((results / "report.html").as_uri())
    row = page.locator(".cases tr", has=page.get_by_role("link", name=case_id, exact=True))
    assert row.locator(".badge").all_inner_texts() == headlines


def test_index_never_counts_uncertain_slide_as_benign(page, results):
    page.goto((results / "report.html").as_uri())
    counts = dict(text.split("\n")[::-1] for text in page.locator(".stats > *").all_inner_texts())
    assert (counts["Benign"], counts["Uncertain"], counts["To review"]) == ("4", "1", "2")
    row = page.locator(".slides tr", has=page.get_by_role("link", name="skin"))
    assert row.locator(".badge").all_inner_texts() == ["Uncertain"]
    assert "%" not in row.inner_text()


def test_prostatectomy_case_page_shows_pooled_score(page, tmp_path):
    grades = [
        make_grade("a", 1, gleason_score="3+3", measurements=Measurements(pattern3_mm2=60)),
        make_grade(
            "b", 5, gleason_score="4+5", measurements=Measurements(pattern4_mm2=37, pattern5_mm2=3)
        ),
    ]
    cases = summarise_cases(grades, {"a": "gland", "b": "gland"}, "prostatectomy")
    write_index(tmp_path, grades, replace(CARD, specimen="prostatectomy"), cases)
    open_case(page, tmp_path, "gland")
    assert get_headlines(page) == ["Grade group 2"]
    for text in ("3+4, with minor pattern 5", "pooled pattern areas", "37%", "Margins"):
        assert text in page.inner_text("main")


def test_comparison_report_does_not_overflow_narrow_screens(page, tmp_path):
    labels = [Label(slide_id, index % 6) for index, slide_id in enumerate(CORE_IDS)]
    grades = {
        method: [make_grade(label.slide_id, min(label.grade, highest)) for label in labels]
        for method, highest in (("pattern-mil", 4), ("frcm-mil", 3))
    }
    comparison = compare_methods(labels, grades, dict.fromkeys(CORE_IDS, 0), {})
    write_comparison(tmp_path, comparison, curves={})
    page.goto((tmp_path / "report.html").as_uri())
    assert "frcm-mil" in page.inner_text("main")
    for width in (390, 768, 1024):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width

import re

import pytest

from gleason.pathology.cases import summarise_cases
from gleason.reports.pages.index import sort_by_urgency
from gleason.reports.paths import get_case_report_path, get_slide_directory
from gleason.results import SlideGrade
from tests.helpers.browser import launch_chromium, open_monitored_page
from tests.helpers.graded import (
    AWKWARD_IDS,
    make_grade,
    make_pattern_maps,
    write_graded_directory,
    write_small_slide,
)

browser = pytest.fixture(launch_chromium, scope="module")


@pytest.fixture
def page(browser, tmp_path):
    with open_monitored_page(browser, tmp_path.as_uri(), "data:") as page:
        yield page


@pytest.mark.browser
def test_write_index_lists_most_urgent_slide_first(page, tmp_path):
    grades = [
        make_grade("five", 5),
        make_grade("flagged-one", 1, review_reasons=("blur",)),
        make_grade("one", 1),
        SlideGrade("failed", "failed"),
        make_grade("uncertain", 0, out_of_distribution=True),
        make_grade("flagged-benign", 0, review_reasons=("ink",)),
        make_grade("benign", 0),
    ]
    write_graded_directory(tmp_path, [(grade, None, None) for grade in reversed(grades)])
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("tbody a").all_inner_texts() == [grade.slide_id for grade in grades]


@pytest.mark.browser
def test_write_index_escapes_ids_and_links_each_page(page, tmp_path):
    out = tmp_path / "out"
    slides = [(make_grade(name, 1), None, None) for name in AWKWARD_IDS]
    write_graded_directory(out, slides, {name: name for name in AWKWARD_IDS})
    assert list(tmp_path.iterdir()) == [out]

    page.goto((out / "report.html").as_uri())
    assert page.evaluate("document.body.scrollWidth <= document.body.clientWidth")
    links = page.locator("a").evaluate_all("links => links.map(a => [a.textContent, a.href])")
    assert sorted(text for text, _ in links) == sorted(AWKWARD_IDS * 2)
    for text, url in links:
        page.goto(url)
        assert page.evaluate("document.querySelector('h1').textContent") == text
    page.goto((out / get_case_report_path("../x")).as_uri())
    page.click("tbody a")
    assert page.url == (out / get_slide_directory("../x") / "report.html").as_uri()


def test_write_index_marks_incomplete_case_and_removes_obsolete_one(tmp_path):
    slides = [(make_grade("a", 0), None, None), (SlideGrade("b", "no_tissue"), None, None)]
    write_graded_directory(tmp_path, slides, {"a": "old"})
    write_graded_directory(tmp_path, slides, {"a": "new", "b": "new"})
    assert "<strong>Incomplete</strong>" in (tmp_path / get_case_report_path("new")).read_text()
    assert not (tmp_path / get_case_report_path("old")).exists()


@pytest.mark.browser
def test_slide_report_is_self_contained_and_prints_on_two_pages(page, tmp_path):
    maps = make_pattern_maps([(x, y) for x in range(0, 1536, 256) for y in (0, 256, 512)], [2] * 18)
    write_graded_directory(
        tmp_path / "out", [(make_grade("a", 4), maps, write_small_slide(tmp_path / "a.tiff"))]
    )
    copy = (tmp_path / "out" / get_slide_directory("a") / "report.html").rename(
        tmp_path / "copy.html"
    )
    page.goto(copy.as_uri())
    widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert len(widths) == 8
    assert all(widths)
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 2


def test_sort_by_urgency_puts_uncertain_case_before_benign_case():
    grades = [
        make_grade("benign", 0, review_reasons=("ink",)),
        make_grade("uncertain", 0, out_of_distribution=True),
        make_grade("cancer", 1),
    ]
    cases = summarise_cases(grades, {grade.slide_id: grade.slide_id for grade in grades}, "biopsy")
    assert [case.case_id for case in sort_by_urgency(cases)] == ["cancer", "uncertain", "benign"]

from dataclasses import replace

import pytest

from gleason.pathology.cases import CASE_COLUMNS, summarise_cases
from gleason.results import OUT_OF_DISTRIBUTION_REASON, Measurements, ReaderGrade, SlideGrade


def make_slide(slide_id, grade, score=None, areas=(None, None, None), involvement=None, **details):
    measurements = Measurements(involvement, None, None, None, *areas)
    return SlideGrade(
        slide_id, "ok", isup_grade=grade, gleason_score=score, measurements=measurements, **details
    )


def get_case_row(*slides, specimen="biopsy", readings=None):
    case_of = {slide.slide_id: "case" for slide in slides}
    (case,) = summarise_cases(slides, case_of, specimen, readings)
    return case.to_row()


def test_biopsy_case_takes_highest_slide_and_greatest_involvement():
    row = get_case_row(
        make_slide("a", 1, "3+3", involvement=80.0),
        make_slide("b", 5, "4+5", involvement=20.0),
        make_slide("c", 5, "5+4", involvement=10.0),
        make_slide("d", 0, "0+0"),
    )
    assert set(row) == set(CASE_COLUMNS)
    assert (row["isup_grade"], row["gleason_score"], row["highest_slide"]) == (5, "5+4", "c")
    assert (row["positive_slides"], row["total_slides"], row["max_tumour_percent"]) == (3, 4, 80)
    assert (row["status"], row["review"]) == ("ok", False)


def test_case_is_benign_only_if_every_slide_is_graded():
    assert get_case_row(make_slide("a", 0), make_slide("b", 0))["isup_grade"] == 0
    row = get_case_row(make_slide("a", 0), SlideGrade("b", "no_tissue"))
    assert (row["isup_grade"], row["status"], row["not_graded"]) == (None, "incomplete", "b")
    assert row["review"]


def test_incomplete_case_keeps_its_cancer_grade():
    row = get_case_row(make_slide("a", 2), SlideGrade("b", "failed"))
    assert (row["isup_grade"], row["status"]) == (2, "incomplete")


@pytest.mark.parametrize(
    "details", [{"out_of_distribution": True}, {"review_reasons": (OUT_OF_DISTRIBUTION_REASON,)}]
)
@pytest.mark.parametrize(("suggestion", "expected_grade"), [(0, None), (4, 4)])
def test_case_inherits_uncertainty_of_out_of_distribution_slide(
    details, suggestion, expected_grade
):
    row = get_case_row(make_slide("a", 0), make_slide("skin", suggestion, **details))
    assert (row["status"], row["isup_grade"]) == ("uncertain", expected_grade)
    assert (row["uncertain_slides"], row["positive_slides"], row["review"]) == ("skin", 0, True)
    assert row["review_reason"] == f"skin: {OUT_OF_DISTRIBUTION_REASON}"


def test_case_carries_every_warning_of_its_slides():
    row = get_case_row(
        make_slide("a", 1, review_reasons=("blur", "ink"), message="blur; one plane was read"),
        make_slide("b", 0, review_reasons=("ink",)),
        SlideGrade("c", "failed", "It is truncated; copy it again."),
    )
    assert row["review_reason"] == "a: blur; a, b: ink; c: not graded"
    assert row["message"] == "a: one plane was read; c: It is truncated; copy it again."


@pytest.mark.parametrize(
    ("reader_grades", "expected"),
    [((3, 2, 3, 2), 3), ((0, 0, 0, 0), 0), ((0, 0, 0), None), ((1,), 1), ((), None)],
)
def test_case_reader_grade_stands_beside_model_grade(reader_grades, expected):
    slides = [make_slide(f"s{index}", grade) for index, grade in enumerate([5, 5, 4, 2])]
    readings = {f"s{index}": ReaderGrade(grade) for index, grade in enumerate(reader_grades)}
    row = get_case_row(*slides, readings=readings | {"other case": ReaderGrade(5)})
    assert (row["isup_grade"], row["reader_isup_grade"]) == (5, expected)
    assert row["read_slides"] == len(reader_grades)


def test_summarise_cases_counts_missing_slide_as_not_graded():
    case_of = {"a": "present", "missing": "present", "other": "absent"}
    (case,) = summarise_cases([make_slide("a", 0), make_slide("no case", 3)], case_of, "biopsy")
    assert (case.case_id, case.isup_grade, case.not_graded) == ("present", None, ["missing"])


def test_prostatectomy_case_pools_areas():
    slides = make_slide("a", 1, "3+3", (60, 0, 0)), make_slide("b", 5, "4+5", (0, 37, 3))
    assert get_case_row(*slides)["isup_grade"] == 5
    row = get_case_row(*slides, specimen="prostatectomy")
    assert (row["isup_grade"], row["gleason_score"], row["basis"]) == (2, "3+4", "pooled areas")
    assert (row["pattern4_percent"], row["minor_pattern5"]) == (37, True)
    uncertain = replace(slides[0], out_of_distribution=True)
    assert get_case_row(uncertain, slides[1], specimen="prostatectomy")["status"] == "uncertain"


def test_prostatectomy_case_ignores_traces_that_no_slide_scored():
    slides = make_slide("a", 1, "3+3", (60, 0.02, 0)), make_slide("b", 1, "3+3", (40, 0, 0.02))
    assert get_case_row(*slides, specimen="prostatectomy")["gleason_score"] == "3+3"


def test_prostatectomy_case_is_not_pooled_with_unmeasured_slide():
    slides = make_slide("a", 1, "3+3", (60, 0, 0)), make_slide("b", 4)
    row = get_case_row(*slides, specimen="prostatectomy")
    assert (row["isup_grade"], row["basis"]) == (4, "highest slide")

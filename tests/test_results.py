import pytest

from gleason.results import GRADE_COLUMNS, OUT_OF_DISTRIBUTION_REASON, SlideGrade


def make_result(grade, p0, *reasons):
    probabilities = (p0, *[(1 - p0) / 5] * 5)
    return SlideGrade("s", "ok", "", grade, probabilities, (grade,), reasons)


@pytest.mark.parametrize(
    ("result", "verdict", "triage"),
    [
        (SlideGrade("s", "failed"), "not_graded", "not graded"),
        (make_result(0, 0.98, OUT_OF_DISTRIBUTION_REASON), "uncertain", "uncertain"),
        (make_result(0, 0.98), "benign", "cleared"),
        (make_result(0, 0.8, "reason"), "benign", "may be cancer"),
        (make_result(2, 0.3, "reason"), "cancer", "may be cancer"),
        (make_result(2, 0.02, "reason"), "cancer", "cancer, grade uncertain"),
        (make_result(2, 0.02), "cancer", "cancer"),
    ],
)
def test_slide_grade_row_gives_verdict_and_triage(result, verdict, triage):
    row = result.to_row()
    assert (row["verdict"], row["triage"]) == (verdict, triage)
    assert {"verdict", "triage"} <= set(GRADE_COLUMNS)


def test_out_of_distribution_flag_and_review_reason_imply_each_other():
    from_reason = make_result(0, 0.98, OUT_OF_DISTRIBUTION_REASON)
    from_flag = SlideGrade("s", "ok", "", 0, from_reason.probabilities, out_of_distribution=True)
    assert from_flag == from_reason
    assert from_reason.to_row()["grade_set"] == "0 1 2 3 4 5"

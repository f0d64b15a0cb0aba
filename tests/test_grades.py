import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.grades import SCORES, compute_score, decide_grade


def test_gleason_score_maps_to_isup_grade_group():
    assert {str(score): score.grade for score in SCORES} == {
        "0+0": 0, "3+3": 1, "3+4": 2, "4+3": 3, "4+4": 4,
        "3+5": 4, "5+3": 4, "4+5": 5, "5+4": 5, "5+5": 5,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("percentages", "biopsy", "prostatectomy"),
    [
        ((0, 0, 0), "0+0", "0+0"),
        ((60, 37, 3), "3+5", "3+4"),
        ((60, 30, 10), "3+5", "3+5"),
        ((3, 97, 0), "4+4", "4+4"),
        ((97, 3, 0), "3+4", "3+4"),
        ((30, 70, 0), "4+3", "4+3"),
        ((30, 10, 60), "5+4", "5+3"),
    ],
)
def test_compute_score_applies_rule_of_specimen(percentages, biopsy, prostatectomy):
    areas = dict(zip((3, 4, 5), percentages, strict=True))
    assert str(compute_score(areas, "biopsy")) == biopsy
    assert str(compute_score(areas, "prostatectomy")) == prostatectomy


def test_decide_grade_gives_cancer_when_spread_over_five_grades():
    assert decide_grade([0.3, 0.14, 0.14, 0.14, 0.14, 0.14]) == 3


@given(st.lists(st.floats(0.001, 1), min_size=6, max_size=6))
def test_decide_grade_gives_benign_only_above_half(weights):
    probabilities = [weight / sum(weights) for weight in weights]
    assert (decide_grade(probabilities) == 0) == (probabilities[0] > 0.5)

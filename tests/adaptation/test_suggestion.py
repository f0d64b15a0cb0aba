import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gleason.adaptation.suggestion import select_suggestions
from gleason.results import SlideGrade


def make_result(slide_id, cancer_risk, embedding=()):
    probabilities = (1 - cancer_risk, cancer_risk, 0, 0, 0, 0)
    return SlideGrade(slide_id, "ok", "", 0, probabilities, (0, 1), embedding=embedding)


def test_suggestions_take_most_uncertain_slide_of_each_cluster():
    """The second most uncertain slide is a near copy of the first, and is passed over."""
    grades = [
        make_result("uncertain", 0.5, (0, 0)),
        make_result("copy", 0.49, (0, 0.1)),
        make_result("certain", 0.4, (0.1, 0)),
        make_result("different", 0.45, (9, 9)),
        make_result("different and certain", 0.4, (9, 9.1)),
    ]
    assert {row.slide_id for row in select_suggestions(grades, 2)} == {"uncertain", "different"}


@given(st.lists(st.sampled_from([0, 0.2, 0.5]), min_size=1, max_size=9), st.integers(1, 12))
def test_suggestions_are_distinct_and_independent_of_order(risks, count):
    grades = [make_result(str(index), risk) for index, risk in enumerate(risks)]
    suggestions = select_suggestions(grades, count)
    expected_count = min(count, len(grades))
    assert len({row.slide_id for row in suggestions}) == expected_count
    np.testing.assert_array_equal([row.rank for row in suggestions], np.arange(expected_count) + 1)
    assert select_suggestions(grades[::-1], count) == suggestions

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from gleason.grades import decide_grade
from gleason.inference.calibration import Calibration


def simulate_cohort(slide_count, seed=0):
    """Return true log probabilities that peak at one grade, and grades drawn from them."""
    rng = np.random.default_rng(seed)
    logits = -0.6 * (np.arange(6) - rng.uniform(0, 5, (slide_count, 1))) ** 2
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def fit_calibration(logits, true_grades, **options):
    return Calibration.fit(logits, true_grades, list(map(str, range(len(logits)))), **options)


def test_calibration_undoes_overconfidence_and_skewed_prior():
    logits, true_grades = simulate_cohort(4000)
    skewed = 3 * logits + [0, 2, 0, -2, 0, 1]
    calibrated = fit_calibration(skewed, true_grades).compute_probabilities(skewed)
    assert np.abs(calibrated - softmax(logits, 1)).max() < 0.05


@pytest.mark.parametrize("coverage", [0.85, 0.95])
def test_grade_sets_reach_requested_coverage_on_new_slides(coverage):
    calibration = fit_calibration(*simulate_cohort(2000), coverage=coverage)
    logits, true_grades = simulate_cohort(2000, seed=1)
    grade_sets = map(calibration.compute_grade_set, calibration.compute_probabilities(logits))
    covered = [grade in grades for grade, grades in zip(true_grades, grade_sets, strict=True)]
    assert np.mean(covered) == pytest.approx(coverage, abs=0.025)


@given(st.lists(st.floats(-1e4, 1e4), min_size=6, max_size=6))
def test_grade_set_is_contiguous_and_holds_decided_grade(logits):
    calibration = fit_calibration(*simulate_cohort(40))
    probabilities = calibration.compute_probabilities(logits)
    grades = calibration.compute_grade_set(probabilities)
    assert probabilities.sum() == pytest.approx(1)
    assert decide_grade(probabilities) in grades
    assert grades == tuple(range(grades[0], grades[-1] + 1))


def test_calibration_on_twelve_slides_is_uncertain_and_excludes_unseen_grades():
    true_grades = np.array([1, 2, 4] * 4)
    calibration = fit_calibration(np.where(np.eye(6)[true_grades], 0, -np.inf), true_grades)
    probabilities = calibration.compute_probabilities([50, 20, 0, 0, 0, 0])
    assert probabilities[[0, 3, 5]].max() < 1e-5
    assert 0.9 < probabilities[1] < 0.97


def test_calibration_on_one_grade_is_uncertain():
    calibration = fit_calibration(np.zeros((12, 6)), [3] * 12)
    assert calibration.compute_probabilities(np.zeros(6))[3] < 0.95


def test_grade_set_holds_every_grade_with_too_few_patients():
    calibration = fit_calibration(9 * np.eye(6), np.arange(6))
    probabilities = calibration.compute_probabilities(9 * np.eye(6)[0])
    assert calibration.compute_grade_set(probabilities) == tuple(range(6))


def test_calibration_round_trips_through_json():
    calibration = fit_calibration(*simulate_cohort(50))
    assert Calibration.model_validate_json(calibration.model_dump_json()) == calibration

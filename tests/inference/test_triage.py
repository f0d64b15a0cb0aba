import numpy as np
import pytest
from scipy.special import expit

from gleason.inference.triage import fit_clearance, get_review_reasons
from gleason.quality import Quality


def simulate_risks(rng, slide_count, separation):
    is_cancer = np.arange(slide_count) % 2 == 1
    return expit(rng.normal(np.where(is_cancer, separation, -separation), 2)), is_cancer


@pytest.mark.parametrize("sensitivity", [0.95, 0.98])
def test_clearance_reaches_its_sensitivity_on_new_slides(sensitivity):
    rng, missed, cleared = np.random.default_rng(0), [], []
    for _ in range(100):
        threshold, _ = fit_clearance(*simulate_risks(rng, 398, 2), sensitivity)
        risks, is_cancer = simulate_risks(rng, 1000, 2)
        missed.append(np.mean(risks[is_cancer] < threshold))
        cleared.append(np.mean(risks[~is_cancer] < threshold))
    assert np.mean(missed) == pytest.approx(1 - sensitivity, abs=0.005)
    assert np.mean(cleared) > 0.4


def test_clearance_states_only_the_sensitivity_that_its_cancers_support():
    risks, is_cancer = simulate_risks(np.random.default_rng(0), 48, 2)
    assert fit_clearance(risks, is_cancer, 0.98).sensitivity == pytest.approx(24 / 25)
    assert fit_clearance(risks[:20], is_cancer[:20], 0.98) == (0, None)


@pytest.mark.parametrize("is_cancer", [True, False])
def test_clearance_clears_nothing_without_both_classes(is_cancer):
    assert fit_clearance(np.full(50, 0.3), np.full(50, is_cancer), 0.98) == (0, None)


CANCER = {"grade": 2, "cancer_risk": 0.99, "grade_set": (2,)}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, None),
        ({"cancer_risk": 0.2}, "may be cancer (20% risk)"),
        ({"cancer_risk": 0.2, "max_cleared_risk": 0.25}, None),
        (CANCER | {"cancer_risk": 0.7}, "may be cancer"),
        (CANCER | {"grade_set": (1, 2, 3)}, "from 1 to 3"),
        (CANCER | {"grade_set": (2, 3)}, None),
        ({"quality": Quality(100, blurred_mm2=3)}, "could not be assessed"),
        ({"quality": Quality(100, blurred_mm2=1)}, None),
        (CANCER | {"quality": Quality(100, blurred_mm2=3)}, None),
        ({"quality": Quality(100, warnings=("the stain is pale",))}, "pale"),
    ],
)
def test_get_review_reasons_names_each_cause(overrides, expected):
    benign = {"grade": 0, "cancer_risk": 0.01, "max_cleared_risk": 0.1, "grade_set": (0,)}
    reasons = get_review_reasons(**benign | {"quality": None} | overrides)
    assert [expected in reason for reason in reasons] == ([True] if expected else [])

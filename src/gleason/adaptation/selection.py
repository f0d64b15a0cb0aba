"""Whether an adapted model beats the current one on held-out local slides."""

import numpy as np

from gleason.arrays import Float64Array, Int64Array
from gleason.evaluation.metrics import compute_quadratic_kappa
from gleason.grades import GRADES, decide_grade

MIN_BRIER_GAIN = 0.01
MIN_Z_SCORE = 1.645  # One-sided, at the 5% level.


def improves_detection(
    candidate: Float64Array, current: Float64Array, true_grades: Int64Array
) -> bool:
    """Return whether (S, 6) `candidate` has a lower class-balanced Brier score for cancer."""
    is_benign = true_grades == 0
    if is_benign.all() or not is_benign.any():
        return False
    gains = (current[:, 0] - is_benign) ** 2 - (candidate[:, 0] - is_benign) ** 2
    return bool((gains[is_benign].mean() + gains[~is_benign].mean()) / 2 > MIN_BRIER_GAIN)


def improves_grading(
    candidate: Float64Array, current: Float64Array, true_grades: Int64Array
) -> bool:
    """Return whether (S, 6) `candidate` is clearly better than `current`.

    It must have a higher QWK, and a significantly lower ranked probability score. A smaller
    gain on a few slides is more often noise than not.
    """
    is_at_most = np.array(GRADES) >= true_grades[:, None]
    gains = ((current.cumsum(1) - is_at_most) ** 2 - (candidate.cumsum(1) - is_at_most) ** 2).sum(1)
    is_significant = gains.mean() > MIN_Z_SCORE * gains.std(ddof=1) / np.sqrt(len(gains))
    kappas = [compute_decided_kappa(values, true_grades) for values in (candidate, current)]
    return bool(is_significant and kappas[0] > kappas[1])


def compute_decided_kappa(probabilities: Float64Array, true_grades: Int64Array) -> float:
    """Return the QWK of the grades decided from (S, 6) `probabilities`; 1 for one shared grade."""
    kappa = compute_quadratic_kappa(true_grades, [decide_grade(p) for p in probabilities.tolist()])
    return 1.0 if kappa is None else kappa

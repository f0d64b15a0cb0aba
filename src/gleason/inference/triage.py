"""Which benign slides can be cleared, and why the other slides need review."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gleason.arrays import Float64Array, Mask
from gleason.quality import Quality
from gleason.results import MAX_CONFIDENT_ERROR

MIN_WIDE_SET_SPAN = 3
MAX_UNASSESSED_IF_BENIGN = 0.02
MAX_UNASSESSED_IF_CANCER = 0.1
BENIGN_QUANTILE = 0.9
BENIGN_MARGIN = 1.1
MIN_SUPPORTED_SENSITIVITY = 0.95


class Clearance(NamedTuple):
    """A risk threshold, and the sensitivity for cancer that the held-out slides support."""

    max_cleared_risk: float
    sensitivity: float | None


def fit_clearance(risks: Float64Array, is_cancer: Mask, sensitivity: float) -> Clearance:
    """Fit the cancer risk below which a benign slide needs no review.

    A new cancer falls below the k-th lowest risk of n held-out cancers with probability
    k / (n + 1). Where benign slides lie far below that bound, the threshold is lowered to just
    above most of them: a focus smaller than any in training would fall in the gap.

    Args:
        risks: (S,) out-of-fold probabilities of cancer.
        is_cancer: (S,) whether each slide's label is cancer.
        sensitivity: The fraction of cancers that must not be cleared.

    Returns:
        The threshold and its sensitivity, which is below the requested one if there are too few
        cancers to support it. Without benign slides, or with too few cancers to support
        `MIN_SUPPORTED_SENSITIVITY`, the threshold is 0 and no slide is cleared.
    """
    cancer_risks, benign_risks = np.sort(risks[is_cancer]), risks[~is_cancer]
    rank = max(1, math.floor((1 - sensitivity) * (len(cancer_risks) + 1) + 1e-9))
    supported = 1 - rank / (len(cancer_risks) + 1)
    if not len(benign_risks) or supported + 1e-9 < min(sensitivity, MIN_SUPPORTED_SENSITIVITY):
        return Clearance(0.0, None)
    benign_bound = BENIGN_MARGIN * float(np.quantile(benign_risks, BENIGN_QUANTILE))
    return Clearance(
        min(float(cancer_risks[rank - 1]), benign_bound, 0.5),
        min(sensitivity, supported),
    )


def get_review_reasons(
    *,
    grade: int,
    cancer_risk: float,
    max_cleared_risk: float,
    grade_set: Sequence[int],
    quality: Quality | None,
) -> list[str]:
    """List the reasons why a slide's grade needs review.

    Args:
        grade: The decided grade.
        cancer_risk: The calibrated probability of cancer.
        max_cleared_risk: The risk below which a benign slide is cleared.
        grade_set: The conformal grade set.
        quality: The slide's quality, or None for third-party features.

    Returns:
        Lower-case clauses; empty if the result can stand without review.
    """
    reasons = []
    lowest, highest = min(grade_set), max(grade_set)
    is_cleared = grade == 0 and cancer_risk < max_cleared_risk
    is_certain_cancer = lowest > 0 and cancer_risk >= 1 - MAX_CONFIDENT_ERROR
    if not is_cleared and not is_certain_cancer:
        reasons.append(f"may be cancer ({cancer_risk:.0%} risk)")
    if not is_cleared and highest - lowest + 1 >= MIN_WIDE_SET_SPAN:
        reasons.append(f"the grade could be anywhere from {lowest} to {highest}")
    if quality:
        limit = MAX_UNASSESSED_IF_CANCER if grade else MAX_UNASSESSED_IF_BENIGN
        if quality.unassessed_fraction > limit:
            reasons.append(f"{quality.unassessed_fraction:.1%} of the tissue could not be assessed")
        reasons += quality.warnings
    return reasons

"""The equations of the metrics, vectorised over bootstrap draws. An undefined value is NaN.

A confusion matrix has the shape (..., 6, 6): the true grade by row, the predicted one by column.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gleason.arrays import Float32Array, Float64Array, Int64Array, Mask
from gleason.grades import GRADES

DrawCounts = NDArray[np.int32]
"""How many times each unit is drawn, with the shape (draws, units)."""

FINDINGS = {"cancer": 1, "group_2_or_higher": 2, "group_3_or_higher": 3}
"""The lowest positive grade of each binary finding."""

CONFUSION_SHAPE = (len(GRADES), len(GRADES))
CONFUSION_SIZE = len(GRADES) ** 2

_GRADE_DISTANCE = np.abs(np.subtract.outer(GRADES, GRADES))


def divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> Float64Array:
    """Divide elementwise, with NaN and no warning for 0 / 0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.divide(numerator, denominator, dtype=np.float64))


def compute_defined_mean(values: Float64Array) -> Float64Array:
    """Return the mean over the last axis of the values that are not NaN."""
    return divide_or_nan(np.nansum(values, -1), np.isfinite(values).sum(-1))


def compute_cell_indices(true_grades: ArrayLike, predicted_grades: ArrayLike) -> Int64Array:
    """Return each slide's index in the flattened confusion matrix."""
    return np.asarray(true_grades, np.int64) * len(GRADES) + np.asarray(predicted_grades, np.int64)


def compute_confusion_matrix(true_grades: ArrayLike, predicted_grades: ArrayLike) -> Float64Array:
    """Return the (6, 6) counts. The trainer calls this, so it does not import scikit-learn."""
    indices = compute_cell_indices(true_grades, predicted_grades)
    return np.bincount(indices, minlength=CONFUSION_SIZE).reshape(CONFUSION_SHAPE).astype(float)


def compute_kappa(confusion: Float64Array, power: int) -> Float64Array:
    """Return 1 - sum(w O) / sum(w E), with w = |i - j| ** `power` over all six grades."""
    weights = _GRADE_DISTANCE**power
    observed = (confusion * weights).sum((-2, -1)) * confusion.sum((-2, -1))
    expected = (confusion.sum(-1) @ weights * confusion.sum(-2)).sum(-1)
    return 1 - divide_or_nan(observed, expected)


def compute_agreement_metrics(confusion: Float64Array) -> dict[str, Float64Array]:
    """Return every metric that follows from the confusion matrix, by its key in metrics.json."""
    correct = np.diagonal(confusion, 0, -2, -1)
    true_counts, predicted_counts = confusion.sum(-1), confusion.sum(-2)
    by_grade = {
        "precision": divide_or_nan(correct, predicted_counts),
        "recall": divide_or_nan(correct, true_counts),
        "f1": divide_or_nan(2 * correct, true_counts + predicted_counts),
    }
    metrics = {
        "qwk": compute_kappa(confusion, 2),
        "linear_kappa": compute_kappa(confusion, 1),
        "accuracy": divide_or_nan(correct.sum(-1), true_counts.sum(-1)),
        "balanced_accuracy": compute_defined_mean(by_grade["recall"]),
    }
    metrics |= {f"{name}_{g}": values[..., g] for name, values in by_grade.items() for g in GRADES}
    for finding, cut in FINDINGS.items():
        for metric, grades in (("sensitivity", slice(cut, None)), ("specificity", slice(cut))):
            hits = confusion[..., grades, grades].sum((-2, -1))
            metrics[f"{finding}_{metric}"] = divide_or_nan(hits, true_counts[..., grades].sum(-1))
    return metrics


def build_auc_function(
    is_positive: Mask, scores: Float64Array, units: Int64Array
) -> Callable[[Float32Array], Float64Array]:
    """Return the AUC as a function of the transposed draws, (units, draws) -> (draws,).

    The AUC is the probability that a positive outscores a negative, with a tie counting half.
    Slides of one class that are adjacent in score order are interchangeable. A sparse product sums
    each such run, so a draw costs a cumulative sum over the runs and not over the slides.

    Args:
        is_positive: Each slide's true class.
        scores: Each slide's score.
        units: The index of each slide's unit.
    """
    from scipy.sparse import csr_array

    # In score order, a run is a sequence of negatives followed by a sequence of positives.
    # A score that both classes share is a run of its own, whose pairs are ties.
    _, ranks = np.unique(scores, return_inverse=True)
    has_positive, has_negative = (
        np.bincount(ranks, side) > 0 for side in (is_positive, ~is_positive)
    )
    is_tied = has_positive & has_negative
    is_start = is_tied | np.append(True, is_tied[:-1] | (has_positive[:-1] & has_negative[1:]))
    runs, run_count = (np.cumsum(is_start) - 1)[ranks], int(is_start.sum())
    tie_weights = 0.5 * is_tied[is_start, None]
    membership = csr_array(
        (np.ones(len(units), np.float32), (runs + run_count * is_positive, units)),
        shape=(2 * run_count, units.max() + 1),
    )

    def compute_auc(counts: Float32Array) -> Float64Array:
        negatives, positives = np.split((membership @ counts).astype(np.float64), 2)
        cumulative = negatives.cumsum(0)
        wins = np.einsum("rd,rd->d", positives, cumulative - tie_weights * negatives)
        return divide_or_nan(wins, positives.sum(0) * cumulative[-1])

    return compute_auc


def compute_roc_curve(
    is_positive: Mask, scores: Float64Array
) -> tuple[Float64Array, Float64Array, Float64Array]:
    """Return the false and true positive rates of `score >= threshold`, and the thresholds.

    The thresholds decrease from infinity. Both classes must be present.
    """
    from sklearn.metrics import roc_curve

    false_rates, true_rates, thresholds = roc_curve(is_positive, scores)
    return false_rates, true_rates, thresholds

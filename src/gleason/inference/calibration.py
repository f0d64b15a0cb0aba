"""Calibrated grade probabilities, conformal grade sets, and the threshold that clears a slide."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field

from gleason.arrays import Float64Array
from gleason.grades import GRADES, decide_grade
from gleason.inference.triage import fit_clearance
from gleason.options import DEFAULT_COVERAGE, DEFAULT_SENSITIVITY
from gleason.results import MAX_CONFIDENT_ERROR

# Bounds the loss of one confident error, which would otherwise set the scale for every slide.
MIN_LOG_PROBABILITY = -30.0
UNSEEN_GRADE_PROBABILITY = 1e-6
MAX_SET_THRESHOLD = 0.25
MAX_SLIDES_PER_PATIENT = 3
OFFSET_PRIOR_PRECISION = 10.0


class Calibration(BaseModel):
    """Maps a network's logits to probabilities, and probabilities to a conformal grade set.

        p = softmax(scale * log_softmax(logits) + offsets), over the grades in `seen`

    The fraction `reserve` of p is then spread uniformly, because n patients cannot demonstrate
    an error rate much below 1/n. `threshold` is the conformal cut-off for `coverage`. A benign
    slide is cleared if its cancer risk is below `max_cleared_risk`, which was fitted for
    `sensitivity`; that is None where the threshold was not fitted.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    scale: float = Field(gt=0)
    offsets: tuple[float, float, float, float, float, float]
    seen: tuple[int, ...] = Field(min_length=1)
    reserve: float = Field(ge=0, le=1)
    coverage: float = Field(gt=0, lt=1)
    threshold: float = Field(0, ge=0, le=1)
    max_cleared_risk: float = Field(MAX_CONFIDENT_ERROR, ge=0, le=0.5)
    sensitivity: float | None = Field(None, ge=0, le=1)

    @classmethod
    def fit(
        cls,
        logits: ArrayLike,
        true_grades: ArrayLike,
        groups: Sequence[str],
        *,
        coverage: float = DEFAULT_COVERAGE,
        sensitivity: float = DEFAULT_SENSITIVITY,
        trained_grades: Iterable[int] = (),
    ) -> Self:
        """Fit a calibration on held-out slides.

        Args:
            logits: (S, 6) logits from networks that were not trained on these slides.
            true_grades: (S,) labels.
            groups: Each slide's patient or group.
            coverage: The fraction of grade sets that should hold the true grade.
            sensitivity: The fraction of cancers that must not be cleared.
            trained_grades: Grades that the network knows, even if `true_grades` lacks them.

        Returns:
            The fitted calibration.
        """
        logits, true_grades = np.asarray(logits, float), np.asarray(true_grades, int)
        weights = compute_slide_weights(groups)
        seen = np.unique([*true_grades, *trained_grades])
        offsets = np.zeros(len(GRADES))
        scale, offsets[seen] = _fit_scale_and_offsets(
            _compute_log_softmax(logits[:, seen]), np.searchsorted(seen, true_grades), weights
        )
        scaling = cls(
            scale=scale,
            offsets=tuple(offsets),
            seen=tuple(seen.tolist()),
            reserve=1 / (weights.sum() + 2),
            coverage=coverage,
        )
        probabilities = scaling.compute_probabilities(logits)
        return scaling.fit_thresholds(probabilities, true_grades, groups, sensitivity)

    def fit_thresholds(
        self,
        probabilities: Float64Array,
        true_grades: NDArray[np.integer],
        groups: Sequence[str],
        sensitivity: float,
    ) -> Self:
        """Return a copy whose grade-set and clearance thresholds fit the given held-out slides.

        Args:
            probabilities: (S, 6) calibrated probabilities.
            true_grades: (S,) labels.
            groups: Each slide's patient or group.
            sensitivity: The fraction of cancers that must not be cleared.
        """
        weights, threshold = compute_slide_weights(groups), 0.0
        miss_rate = 1 - self.coverage * (weights.sum() + 1) / weights.sum()
        if miss_rate >= 0:  # Otherwise there are too few patients to rule out any grade.
            scores = [
                _compute_conformity(row)[grade]
                for row, grade in zip(probabilities, true_grades, strict=True)
            ]
            threshold = float(
                np.quantile(scores, miss_rate, weights=weights, method="inverted_cdf")
            )
        clearance = fit_clearance(1 - probabilities[:, 0], true_grades > 0, sensitivity)
        thresholds = {"threshold": min(threshold, MAX_SET_THRESHOLD), **clearance._asdict()}
        return self.model_copy(update=thresholds)

    def compute_probabilities(self, logits: ArrayLike) -> Float64Array:
        """Convert (..., 6) logits to (..., 6) calibrated probabilities."""
        logits, seen = np.asarray(logits, float), list(self.seen)
        scaled = self.scale * _compute_log_softmax(logits[..., seen]) + np.take(self.offsets, seen)
        result = np.full(logits.shape, UNSEEN_GRADE_PROBABILITY)
        result[..., seen] = (1 - self.reserve) * np.exp(_compute_log_softmax(scaled))
        # A cohort with one grade is no evidence against the others.
        reserved_grades = seen if len(seen) > 1 else list(GRADES)
        result[..., reserved_grades] += self.reserve / len(reserved_grades)
        return np.asarray(result / result.sum(-1, keepdims=True))

    def compute_grade_set(self, probabilities: ArrayLike) -> tuple[int, ...]:
        """Return the range of seen grades that holds the decided grade and every plausible one."""
        conformity = _compute_conformity(np.asarray(probabilities, float))
        return tuple(
            grade
            for grade in GRADES
            if conformity[grade] == 1
            or (grade in self.seen and conformity[grade] >= self.threshold)
        )


def compute_slide_weights(groups: Sequence[str]) -> Float64Array:
    """Return weights that sum to the effective sample size (Kish) of slides in `groups`.

    A patient's few slides count as one. A larger group, such as a site, counts by its size.
    """
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights = 1 / np.minimum(sizes[group_indices], MAX_SLIDES_PER_PATIENT)
    return np.asarray(weights * weights.sum() / (weights**2).sum())


def _compute_conformity(probabilities: Float64Array) -> Float64Array:
    """For each grade, the highest threshold at which it is still in the set."""
    grade = decide_grade(probabilities.tolist())
    below = np.maximum.accumulate(probabilities[:grade])
    above = np.maximum.accumulate(probabilities[:grade:-1])[::-1]
    return np.concatenate([below, [1.0], above])


def _compute_log_softmax(logits: Float64Array) -> Float64Array:
    logits = np.maximum(logits, np.finfo(np.float32).min)
    shifted = np.maximum(logits - logits.max(-1, keepdims=True), MIN_LOG_PROBABILITY)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _fit_scale_and_offsets(
    log_probabilities: Float64Array, true_columns: NDArray[np.intp], weights: Float64Array
) -> tuple[float, Float64Array]:
    """The maximum a posteriori estimate, under normal priors on the log scale and the offsets."""
    from scipy.optimize import minimize

    one_hot = np.eye(log_probabilities.shape[1])[true_columns]
    precision = np.append(1, np.full(one_hot.shape[1], OFFSET_PRIOR_PRECISION))

    def compute_loss_and_gradient(parameters: Float64Array) -> tuple[float, Float64Array]:
        scaled = np.exp(parameters[0]) * log_probabilities
        fitted = scaled + parameters[1:]
        fitted -= np.logaddexp.reduce(fitted, axis=1, keepdims=True)
        residuals = weights[:, None] * (np.exp(fitted) - one_hot)
        loss = -weights @ (one_hot * fitted).sum(1) + precision @ parameters**2 / 2
        gradient = np.append((residuals * scaled).sum(), residuals.sum(0))
        return loss, gradient + precision * parameters

    initial, bounds = np.zeros(len(precision)), [(-10, 10)] * len(precision)
    best = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds).x
    return float(np.exp(best[0])), best[1:]

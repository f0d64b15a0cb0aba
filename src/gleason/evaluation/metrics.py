"""The agreement of grades with labels on one set of slides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from gleason.arrays import Float64Array
from gleason.cohort.labels import Label
from gleason.cohort.splits.groups import group_slides
from gleason.evaluation.intervals import (
    Estimate,
    convert_to_optional,
    count_units,
    serialise_estimates,
)
from gleason.evaluation.sample import Decisions, EvaluationSample, pair_grades_with_labels
from gleason.evaluation.statistics import (
    FINDINGS,
    compute_confusion_matrix,
    compute_kappa,
    compute_roc_curve,
)
from gleason.grades import GRADES
from gleason.results import SlideGrade

OVERALL_METRICS = {
    "qwk": "Quadratic kappa",
    "linear_kappa": "Linear kappa",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "Macro AUC",
    "cancer_auc": "Cancer AUC",
    "argmax_accuracy": "Argmax accuracy",
    "threshold_accuracy": "Threshold accuracy",
    "mean_threshold_accuracy": "Mean threshold accuracy",
}
PER_GRADE_METRICS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "auc": "AUC"}
METRICS = (
    *OVERALL_METRICS,
    *(f"{finding}_{metric}" for finding in FINDINGS for metric in ("sensitivity", "specificity")),
    *(f"{metric}_{grade}" for metric in PER_GRADE_METRICS for grade in GRADES),
    *("coverage", "mean_set_size"),
)

_UNREACHABLE_THRESHOLD = 2.0


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """The metrics of one set of slides.

    Attributes:
        metrics: Each of `METRICS`, over the graded slides.
        confusion: Counts, with the label by row and the predicted grade by column.
        groups: The number of independent units that the intervals resample.
        ungraded: The status of each labelled slide without a grade, by id.
    """

    metrics: dict[str, Estimate]
    confusion: list[list[int]]
    groups: int
    ungraded: dict[str, str]

    @classmethod
    def from_sample(cls, sample: EvaluationSample, ungraded: dict[str, str], seed: int) -> Self:
        """Score `sample`, with bootstrap draws from `seed`."""
        estimates = sample.compute_estimates(seed)
        confusion = compute_confusion_matrix(sample.true_grades, sample.predicted_grades)
        return cls(
            metrics={name: estimates.get(name, Estimate()) for name in METRICS},
            confusion=confusion.astype(int).tolist(),
            groups=count_units(sample.units),
            ungraded=ungraded,
        )

    @property
    def qwk(self) -> float | None:
        return self.metrics["qwk"].value

    @property
    def accuracy(self) -> float | None:
        return self.metrics["accuracy"].value

    @property
    def auc(self) -> float | None:
        return self.metrics["auc"].value

    @property
    def graded(self) -> int:
        return sum(map(sum, self.confusion))

    def to_json(self) -> dict[str, Any]:
        """Return the metrics in the form of metrics.json."""
        return serialise_estimates(self.metrics) | {
            "graded": self.graded,
            "not_graded": len(self.ungraded),
            "not_graded_slides": self.ungraded,
            "groups": self.groups,
            "confusion": self.confusion,
        }


def compute_metrics(
    labels: Sequence[Label],
    grades: Sequence[SlideGrade],
    *,
    groups: Mapping[str, str] | None = None,
    thresholded: Decisions | None = None,
    seed: int = 0,
) -> Assessment:
    """Score every slide of `labels`. One that `grades` lacks is ungraded, with status `missing`.

    Args:
        labels: The reference grades.
        grades: The predictions. Those without a label are ignored.
        groups: Each slide's resampling unit. Default: the labels' patients and groups.
        thresholded: The decisions from which the threshold accuracies are computed.
        seed: The seed of the bootstrap.
    """
    pairs = pair_grades_with_labels(labels, grades)
    units = group_slides(labels) if groups is None else groups
    ungraded_ids = {label.slide_id for label in labels} - {label.slide_id for label, _ in pairs}
    statuses = {grade.slide_id: grade.status for grade in grades}
    return Assessment.from_sample(
        EvaluationSample.from_pairs(pairs, units, thresholded),
        {slide: statuses.get(slide, "missing") for slide in sorted(ungraded_ids)},
        seed,
    )


def compute_quadratic_kappa(true_grades: ArrayLike, predicted_grades: ArrayLike) -> float | None:
    """Return the QWK over all six grades, or None if both arguments hold one and the same grade."""
    confusion = compute_confusion_matrix(true_grades, predicted_grades)
    return convert_to_optional(float(compute_kappa(confusion, 2)))


def fit_thresholds(true_grades: ArrayLike, probabilities: ArrayLike) -> Float64Array:
    """Return, for each grade, the t at which `p >= t` maximises TPR - FPR (Youden's index).

    A grade that no slide has is never predicted, and one that every slide has is always predicted.

    Args:
        true_grades: (N,) grades.
        probabilities: (N, 6) probabilities.
    """
    grades = np.asarray(true_grades)
    scores = np.asarray(probabilities, np.float64).reshape(len(grades), len(GRADES))
    fitted = np.full(len(GRADES), _UNREACHABLE_THRESHOLD)
    for grade in np.unique(grades):
        if (grades == grade).all():
            fitted[grade] = 0
        else:
            false_rates, true_rates, thresholds = compute_roc_curve(
                grades == grade, scores[:, grade]
            )
            fitted[grade] = thresholds[1 + np.argmax((true_rates - false_rates)[1:])]
    return fitted

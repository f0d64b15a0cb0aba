"""Several methods on the same slides, with paired intervals for their differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

from gleason.arrays import Float64Array
from gleason.cohort.labels import Label
from gleason.evaluation.cohort_assessment import CohortAssessment, assess_cohort
from gleason.evaluation.config import EvaluationConfig
from gleason.evaluation.intervals import (
    Estimate,
    compute_bootstrap_estimates,
    compute_point_estimates,
    serialise_estimates,
)
from gleason.evaluation.metrics import OVERALL_METRICS
from gleason.evaluation.sample import Decisions, EvaluationSample, LabelledGrade
from gleason.evaluation.statistics import DrawCounts
from gleason.files import write_csv
from gleason.results import SlideGrade

_COLUMN_SUFFIXES = ("", "_mean", "_sd", "_difference", "_difference_low", "_difference_high")


@dataclass(frozen=True)
class FoldSummary:
    """The mean and sample SD over the folds in which a metric is defined."""

    mean: float | None
    sd: float | None

    @classmethod
    def from_values(cls, values: Sequence[float | None]) -> Self:
        """Summarise the `values` that are not None."""
        defined = [value for value in values if value is not None]
        return cls(fmean(defined) if defined else None, stdev(defined) if defined[1:] else None)


@dataclass(frozen=True, kw_only=True)
class MethodResult:
    """One method's results.

    Attributes:
        pooled: The metrics of all folds' test slides together.
        over_folds: Each overall metric's mean and SD over the folds.
        differences: This method's metrics minus the first method's, on the slides that both
            graded. It is empty for the first method.
    """

    method: str
    pooled: CohortAssessment
    over_folds: dict[str, FoldSummary]
    differences: dict[str, Estimate]

    def to_row(self) -> dict[str, object]:
        """Return this method's row of comparison.csv."""
        row: dict[str, object] = {"method": self.method, "graded": self.pooled.graded}
        row["not_graded"] = len(self.pooled.ungraded)
        for metric, summary in self.over_folds.items():
            difference = self.differences.get(metric, Estimate())
            values = (
                *(self.pooled.metrics[metric].value, summary.mean, summary.sd),
                *(difference.value, *(difference.interval or (None, None))),
            )
            for suffix, value in zip(_COLUMN_SUFFIXES, values, strict=True):
                row[metric + suffix] = None if value is None else round(value, 6)
        return row


@dataclass(frozen=True)
class Comparison:
    """Each method's results, and the number of folds, which is 0 for an external test set."""

    methods: list[MethodResult]
    folds: int

    def write_csv(self, path: Path) -> None:
        """Write one row per method."""
        rows = [method.to_row() for method in self.methods]
        write_csv(path, list(rows[0]), rows)

    def to_json(self) -> dict[str, Any]:
        """Return the first method's metrics, with every method's under `methods`."""
        methods = {
            result.method: result.pooled.to_json()
            | {"differences": serialise_estimates(result.differences)}
            for result in self.methods
        }
        first = self.methods[0]
        return first.pooled.to_json() | {"method": first.method, "methods": methods}


def compare_methods(
    labels: Sequence[Label],
    predictions: Mapping[str, Sequence[SlideGrade]],
    fold_of: Mapping[str, int] | None,
    groups: Mapping[str, str],
    *,
    thresholded: Mapping[str, Decisions] | None = None,
    config: EvaluationConfig | None = None,
) -> Comparison:
    """Score each method, and compare it with the first.

    Args:
        labels: The reference grades.
        predictions: Each method's grades, by name.
        fold_of: The fold that tested each slide, or None to score all of `labels` as one set. A
            slide that failed before it was given a fold counts as not graded.
        groups: Each slide's resampling unit.
        thresholded: Each method's decisions, for the threshold accuracies.
        config: The seed and the thresholds.
    """
    config, decisions = config or EvaluationConfig(), thresholded or {}
    if fold_of is not None:
        failed = {g.slide_id for grades in predictions.values() for g in grades if g.status != "ok"}
        labels = [
            label for label in labels if label.slide_id in fold_of or label.slide_id in failed
        ]
    assessments = {
        method: assess_cohort(
            labels, grades, config, groups=groups, thresholded=decisions.get(method)
        )
        for method, grades in predictions.items()
    }

    def build_sample(method: str, pairs: Sequence[LabelledGrade]) -> EvaluationSample:
        return EvaluationSample.from_pairs(pairs, groups, decisions.get(method))

    def build_shared_sample(method: str, other: str) -> EvaluationSample:
        shared_ids = {label.slide_id for label, _ in assessments[other].pairs}
        pairs = [pair for pair in assessments[method].pairs if pair[0].slide_id in shared_ids]
        return build_sample(method, pairs)

    def summarise_folds(method: str) -> dict[str, FoldSummary]:
        by_fold: dict[int | None, list[LabelledGrade]] = {}
        for pair in assessments[method].pairs:
            by_fold.setdefault((fold_of or {}).get(pair[0].slide_id), []).append(pair)
        samples = [build_sample(method, pairs) for pairs in by_fold.values()]
        folds = [
            compute_point_estimates(s.build_statistics(), s.unit_multiplicities) for s in samples
        ]
        return {m: FoldSummary.from_values([f.get(m) for f in folds]) for m in OVERALL_METRICS}

    first = next(iter(assessments))
    results = [
        MethodResult(
            method=method,
            pooled=assessment,
            over_folds=summarise_folds(method),
            differences={}
            if method == first
            else _estimate_differences(
                build_shared_sample(method, first), build_shared_sample(first, method), config.seed
            ),
        )
        for method, assessment in assessments.items()
    ]
    return Comparison(results, len(set((fold_of or {}).values())))


def _estimate_differences(
    sample: EvaluationSample, reference: EvaluationSample, seed: int
) -> dict[str, Estimate]:
    """Score both samples on each draw, so that the variation that they share cancels."""
    if not len(sample.units):
        return dict.fromkeys(OVERALL_METRICS, Estimate())
    score_sample, score_reference = sample.build_statistics(), reference.build_statistics()

    def compute_differences(counts: DrawCounts) -> dict[str, Float64Array]:
        values, baseline = score_sample(counts), score_reference(counts)
        return {
            m: values[m] - baseline[m] for m in OVERALL_METRICS if m in values and m in baseline
        }

    estimates = compute_bootstrap_estimates(
        compute_differences, sample.unit_multiplicities, len(sample.units), seed
    )
    return {metric: estimates.get(metric, Estimate()) for metric in OVERALL_METRICS}

"""Graded slides and their labels as arrays, which can be scored under any resampling."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gleason.arrays import Float32Array, Float64Array, Int64Array, Mask
from gleason.cohort.labels import Label
from gleason.evaluation.intervals import (
    Estimate,
    Statistics,
    apply_exact_bound,
    assign_unit_indices,
    compute_bootstrap_estimates,
    compute_totals,
    count_units,
    estimate_from_totals,
    sum_by_unit,
)
from gleason.evaluation.statistics import (
    CONFUSION_SHAPE,
    CONFUSION_SIZE,
    FINDINGS,
    DrawCounts,
    build_auc_function,
    compute_agreement_metrics,
    compute_cell_indices,
    compute_defined_mean,
    divide_or_nan,
)
from gleason.grades import GRADES
from gleason.results import SlideGrade

LabelledGrade = tuple[Label, SlideGrade]
Decisions = Mapping[str, Sequence[bool]]
"""Each slide's six one-against-rest decisions, at thresholds that were fitted on other slides."""


def pair_grades_with_labels(
    labels: Sequence[Label], grades: Sequence[SlideGrade]
) -> list[LabelledGrade]:
    """Return the slides that have both a label and a grade, sorted by id."""
    graded = {g.slide_id: g for g in grades if g.status == "ok" and g.isup_grade is not None}
    ordered = sorted(labels, key=lambda label: label.slide_id)
    return [(label, graded[label.slide_id]) for label in ordered if label.slide_id in graded]


@dataclass(frozen=True, kw_only=True)
class EvaluationSample:
    """N graded slides. The optional arrays are None unless every slide has the value.

    Attributes:
        units: The index of each slide's resampling unit.
        probabilities: (N, 6) probabilities of the grades.
        decisions: (N, 6) thresholded decisions.
        grade_sets: (N, 6) membership of each grade in the slide's grade set.
        review_flags: (N,) whether the slide is flagged for review.
    """

    true_grades: Int64Array
    predicted_grades: Int64Array
    units: Int64Array
    probabilities: Float64Array | None = None
    decisions: Mask | None = None
    grade_sets: Mask | None = None
    review_flags: Mask | None = None

    @classmethod
    def from_pairs(
        cls,
        pairs: Sequence[LabelledGrade],
        groups: Mapping[str, str],
        thresholded: Decisions | None = None,
    ) -> Self:
        """Build the arrays of `pairs`, with the resampling units that `groups` gives by id."""
        slide_ids = [label.slide_id for label, _ in pairs]
        grades = [grade for _, grade in pairs]
        probabilities = [grade.probabilities for grade in grades]
        decisions = [(thresholded or {}).get(slide, ()) for slide in slide_ids]
        has_sets = bool(grades) and all(grade.grade_set for grade in grades)
        has_flags = has_sets or any(grade.review for grade in grades)
        return cls(
            true_grades=np.array([label.grade for label, _ in pairs], np.int64),
            predicted_grades=np.array([grade.isup_grade for grade in grades], np.int64),
            units=assign_unit_indices(slide_ids, groups),
            probabilities=np.array(probabilities, float) if _is_complete(probabilities) else None,
            decisions=np.array(decisions, bool) if _is_complete(decisions) else None,
            grade_sets=np.array([[g in grade.grade_set for g in GRADES] for grade in grades])
            if has_sets
            else None,
            review_flags=np.array([grade.review for grade in grades]) if has_flags else None,
        )

    @property
    def unit_multiplicities(self) -> Int64Array:
        """The observed sample as a draw: each unit once."""
        return np.ones(count_units(self.units), np.int64)

    def compute_finding_probabilities(self, finding: str) -> Float64Array | None:
        """Return each slide's probability of one of `FINDINGS`, or None without probabilities."""
        if self.probabilities is None:
            return None
        # Without rounding, 1 - 0.9 would fall below a threshold of 0.1.
        rounded = np.round(1 - self.probabilities[:, : FINDINGS[finding]].sum(1), 12)
        return np.asarray(rounded.clip(0, 1))

    def compute_estimates(self, seed: int) -> dict[str, Estimate]:
        """Return every metric that the sample defines, with its interval."""
        if not len(self.units):
            return {}
        if self.probabilities is None:
            estimates = estimate_from_totals(self._compute_from_totals, self._sum_counts(), seed)
        else:
            estimates = compute_bootstrap_estimates(
                self.build_statistics(), self.unit_multiplicities, len(self.units), seed
            )
        for name, included in self._get_denominators().items():
            if name in estimates:
                estimates[name] = apply_exact_bound(estimates[name], self.units[included])
        return estimates

    def build_statistics(self) -> Statistics:
        """Return the metrics as a function of the draws. A block of draws is one matrix product."""
        unit_counts, auc_functions = self._sum_counts(), {}
        if self.probabilities is not None:
            tasks = {f"auc_{g}": (self.true_grades == g, self.probabilities[:, g]) for g in GRADES}
            tasks["cancer_auc"] = (self.true_grades > 0, -self.probabilities[:, 0])
            auc_functions = {name: build_auc_function(*tasks[name], self.units) for name in tasks}

        def compute_statistics(counts: DrawCounts) -> dict[str, Float64Array]:
            metrics = self._compute_from_totals(compute_totals(counts, unit_counts))
            if auc_functions:
                by_unit = np.ascontiguousarray(counts.T, np.float32)
                metrics |= {name: function(by_unit) for name, function in auc_functions.items()}
                by_grade = np.stack([metrics[f"auc_{grade}"] for grade in GRADES], -1)
                metrics["auc"] = compute_defined_mean(by_grade)
            return metrics

        return compute_statistics

    @cached_property
    def _averaged_counts(self) -> dict[str, tuple[Mask | Int64Array, int]]:
        """For each metric that is a mean over slides: each slide's count, and its divisor."""
        counts: dict[str, tuple[Mask | Int64Array, int]] = {}
        is_true_grade = np.equal.outer(self.true_grades, GRADES)
        if self.probabilities is not None:
            counts["argmax_accuracy"] = (self.probabilities.argmax(1) == self.true_grades, 1)
        if self.decisions is not None:
            is_correct = self.decisions == is_true_grade
            counts["threshold_accuracy"] = (is_correct.min(1), 1)
            counts["mean_threshold_accuracy"] = (is_correct.sum(1), len(GRADES))
        if self.grade_sets is not None:
            counts["coverage"] = (self.grade_sets[is_true_grade], 1)
            counts["mean_set_size"] = (self.grade_sets.sum(1), 1)
        return counts

    def _sum_counts(self) -> Float32Array:
        """Return each unit's flattened confusion matrix, followed by its `_averaged_counts`."""
        indices = compute_cell_indices(self.true_grades, self.predicted_grades)
        confusions = np.eye(CONFUSION_SIZE, dtype=np.float32)[indices]
        columns = [counts for counts, _ in self._averaged_counts.values()]
        return sum_by_unit(np.column_stack([confusions, *columns]), self.units)

    def _compute_from_totals(self, totals: Float64Array) -> dict[str, Float64Array]:
        confusions = totals[:, :CONFUSION_SIZE]
        metrics = compute_agreement_metrics(confusions.reshape(-1, *CONFUSION_SHAPE))
        slide_counts = confusions.sum(1)
        for column, (name, (_, divisor)) in enumerate(
            self._averaged_counts.items(), CONFUSION_SIZE
        ):
            metrics[name] = divide_or_nan(totals[:, column], divisor * slide_counts)
        return metrics

    def _get_denominators(self) -> dict[str, Mask]:
        """Return the slides in the denominator of each metric that is a proportion of slides."""
        names = ("accuracy", "argmax_accuracy", "threshold_accuracy", "coverage")
        masks = dict.fromkeys(names, np.ones(len(self.units), np.bool_))
        masks |= {f"recall_{grade}": self.true_grades == grade for grade in GRADES}
        masks |= {f"precision_{grade}": self.predicted_grades == grade for grade in GRADES}
        for finding, cut in FINDINGS.items():
            masks[f"{finding}_sensitivity"] = self.true_grades >= cut
            masks[f"{finding}_specificity"] = self.true_grades < cut
        return masks


def _is_complete(rows: Sequence[Sequence[object]]) -> bool:
    return {len(row) for row in rows} == {len(GRADES)}

"""Sensitivity, specificity and predictive values at decision rules that are fixed in advance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from gleason.arrays import Mask
from gleason.evaluation.intervals import (
    Estimate,
    Proportion,
    estimate_proportions,
    serialise_estimates,
)
from gleason.evaluation.sample import EvaluationSample
from gleason.evaluation.statistics import FINDINGS

OPERATING_METRICS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "ruled_out": "Ruled out",
}


class DecisionRule(StrEnum):
    """What makes a slide positive for a finding."""

    GRADE = "grade"
    GRADE_OR_REVIEW = "grade_or_review"
    PROBABILITY = "probability"


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """The `OPERATING_METRICS` of one rule for one of `FINDINGS`, and its four outcome counts.

    `threshold` is None unless the rule is `PROBABILITY`.
    """

    finding: str
    rule: DecisionRule
    threshold: float | None
    metrics: dict[str, Estimate]
    counts: dict[str, int]

    def to_json(self) -> dict[str, object]:
        """Return one item of `operating_points` in metrics.json."""
        header = {"finding": self.finding, "rule": self.rule.value, "threshold": self.threshold}
        return {**header, **self.counts, **serialise_estimates(self.metrics)}


def compute_operating_points(
    sample: EvaluationSample, thresholds: Sequence[float], seed: int
) -> list[OperatingPoint]:
    """Return each finding's operating points. No threshold is fitted on the sample.

    Args:
        sample: The graded slides.
        thresholds: Probabilities of the finding at or above which a slide is positive. They are
            skipped if the sample has no probabilities.
        seed: The seed of the bootstrap.
    """
    if not len(sample.units):
        return []
    rules = list(_apply_rules(sample, thresholds))
    proportions: dict[str, Proportion] = {}
    for index, (finding, _, _, predicted) in enumerate(rules):
        actual = sample.true_grades >= FINDINGS[finding]
        proportions |= {
            f"{index} sensitivity": (predicted, actual),
            f"{index} specificity": (~predicted, ~actual),
            f"{index} ppv": (actual, predicted),
            f"{index} npv": (~actual, ~predicted),
            f"{index} ruled_out": (~predicted, actual | ~actual),
        }
    estimates = estimate_proportions(proportions, sample.units, seed)
    return [
        OperatingPoint(
            finding=finding,
            rule=rule,
            threshold=threshold,
            metrics={name: estimates[f"{index} {name}"] for name in OPERATING_METRICS},
            counts=_count_outcomes(sample.true_grades >= FINDINGS[finding], predicted),
        )
        for index, (finding, rule, threshold, predicted) in enumerate(rules)
    ]


def _apply_rules(
    sample: EvaluationSample, thresholds: Sequence[float]
) -> Iterator[tuple[str, DecisionRule, float | None, Mask]]:
    for finding, cut in FINDINGS.items():
        by_grade = sample.predicted_grades >= cut
        yield finding, DecisionRule.GRADE, None, by_grade
        if sample.review_flags is not None:
            yield finding, DecisionRule.GRADE_OR_REVIEW, None, by_grade | sample.review_flags
        if (probabilities := sample.compute_finding_probabilities(finding)) is not None:
            for threshold in thresholds:
                yield finding, DecisionRule.PROBABILITY, threshold, probabilities >= threshold


def _count_outcomes(actual: Mask, predicted: Mask) -> dict[str, int]:
    return {
        "true_positives": int((actual & predicted).sum()),
        "false_negatives": int((actual & ~predicted).sum()),
        "false_positives": int((~actual & predicted).sum()),
        "true_negatives": int((~actual & ~predicted).sum()),
    }

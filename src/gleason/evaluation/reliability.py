"""Whether predicted probabilities match observed frequencies."""

from dataclasses import dataclass

import numpy as np

from gleason.arrays import Float64Array, Int64Array, Mask
from gleason.evaluation.intervals import Estimate, estimate_proportions
from gleason.evaluation.sample import EvaluationSample

MAX_BINS = 10
MIN_SLIDES_PER_BIN = 30


@dataclass(frozen=True)
class ReliabilityBin:
    """The slides in one range of probabilities: their mean probability and observed frequency."""

    slide_count: int
    probability: float
    frequency: Estimate


@dataclass(frozen=True)
class ReliabilityCurve:
    """The non-empty quantile bins of one predicted probability, in increasing order."""

    bins: list[ReliabilityBin]

    @property
    def calibration_error(self) -> float:
        """The expected calibration error: the mean over slides of their bin's absolute gap."""
        gaps = [abs(item.probability - (item.frequency.value or 0)) for item in self.bins]
        return float(np.average(gaps, weights=[item.slide_count for item in self.bins]))


def compute_reliability_curves(sample: EvaluationSample, seed: int) -> dict[str, ReliabilityCurve]:
    """Return the curves of the most probable `grade` and of `cancer`, given probabilities."""
    cancer_probabilities = sample.compute_finding_probabilities("cancer")
    if sample.probabilities is None or cancer_probabilities is None:
        return {}
    is_correct = sample.probabilities.argmax(1) == sample.true_grades
    return {
        "grade": _bin_outcomes(sample.probabilities.max(1), is_correct, sample.units, seed),
        "cancer": _bin_outcomes(cancer_probabilities, sample.true_grades > 0, sample.units, seed),
    }


def _bin_outcomes(
    probabilities: Float64Array, outcomes: Mask, units: Int64Array, seed: int
) -> ReliabilityCurve:
    bin_count = int(np.clip(len(outcomes) // MIN_SLIDES_PER_BIN, 1, MAX_BINS))
    edges = np.quantile(probabilities, np.arange(1, bin_count) / bin_count)
    indices = np.searchsorted(edges, probabilities)
    masks = {str(index): indices == index for index in np.unique(indices)}
    frequencies = estimate_proportions({key: (outcomes, masks[key]) for key in masks}, units, seed)
    return ReliabilityCurve(
        [
            ReliabilityBin(int(mask.sum()), float(probabilities[mask].mean()), frequencies[key])
            for key, mask in masks.items()
        ]
    )

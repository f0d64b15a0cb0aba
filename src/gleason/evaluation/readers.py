"""The agreement of a panel's readers with each other, and of the model with them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gleason.arrays import Float64Array, Int64Array
from gleason.evaluation.intervals import (
    Estimate,
    compute_bootstrap_estimates,
    compute_totals,
    convert_to_optional,
    sum_by_unit,
)
from gleason.evaluation.sample import EvaluationSample, LabelledGrade
from gleason.evaluation.statistics import (
    CONFUSION_SHAPE,
    CONFUSION_SIZE,
    DrawCounts,
    compute_cell_indices,
    compute_defined_mean,
    compute_kappa,
)
from gleason.grades import GRADES

MIN_SHARED_SLIDES = 5

_KAPPA_POWERS = {"qwk": 2, "linear_kappa": 1}
_NOT_READ = -1


@dataclass(frozen=True, kw_only=True)
class PanelKappa:
    """One weighting of kappa in a panel. Each dictionary is keyed by reader; None is undefined.

    Attributes:
        pairwise: The kappa of each two readers, on the graded slides that both read.
        reader_means: Each reader's mean kappa with the other readers.
        model_kappas: The model's kappa with each reader.
        model_mean: The mean of `model_kappas`.
    """

    pairwise: dict[str, dict[str, float | None]]
    reader_means: dict[str, float | None]
    model_kappas: dict[str, float | None]
    model_mean: Estimate

    @property
    def ranked_means(self) -> list[float]:
        """The readers' defined means, highest first."""
        return sorted((m for m in self.reader_means.values() if m is not None), reverse=True)

    @property
    def panel_mean(self) -> float | None:
        """The mean of the readers' means."""
        return float(np.mean(self.ranked_means)) if self.ranked_means else None

    @property
    def model_rank(self) -> int | None:
        """The rank of `model_mean` among `ranked_means` and itself. 1 is the highest."""
        value = self.model_mean.value
        if value is None or not self.ranked_means:
            return None
        return 1 + sum(mean > value + 1e-12 for mean in self.ranked_means)

    def to_json(self) -> dict[str, object]:
        """Return the keys of this weighting in metrics.json."""
        return {
            "model_mean_kappa": self.model_mean.value,
            "model_mean_kappa_interval": self.model_mean.interval,
            "model_rank": self.model_rank,
            "ranked": len(self.ranked_means) + 1,
            "panel_mean_kappa": self.panel_mean,
            "reader_mean_kappa": self.reader_means,
            "model_kappa": self.model_kappas,
            "pairwise_kappa": self.pairwise,
        }


@dataclass(frozen=True, kw_only=True)
class PanelAgreement:
    """A panel's quadratic and linear kappas, and the number of graded slides each reader read."""

    slide_counts: dict[str, int]
    quadratic: PanelKappa
    linear: PanelKappa

    def to_json(self) -> dict[str, object]:
        """Return `readers` in metrics.json. Its kappas are quadratic, except under `linear`."""
        counts = {"count": len(self.slide_counts), "slides": self.slide_counts}
        return {**counts, **self.quadratic.to_json(), "linear": self.linear.to_json()}


def compute_panel_agreement(
    pairs: Sequence[LabelledGrade], sample: EvaluationSample, seed: int
) -> PanelAgreement | None:
    """Return the panel's agreement, or None if the labels have fewer than two readers.

    A kappa on fewer than `MIN_SHARED_SLIDES` slides is undefined, and is in no mean.

    Args:
        pairs: The graded slides, whose labels hold the readings.
        sample: The arrays of `pairs`, in the same order.
        seed: The seed of the bootstrap.
    """
    readers = sorted({reader for label, _ in pairs for reader, _ in label.readings})
    if len(readers) < 2:
        return None
    by_slide = (dict(label.readings) for label, _ in pairs)
    readings = np.array([[row.get(reader, _NOT_READ) for reader in readers] for row in by_slide])
    one_hot = np.equal.outer(readings, GRADES).reshape(len(pairs), -1).astype(np.float64)
    confusions = (one_hot.T @ one_hot).reshape((len(readers), len(GRADES)) * 2).swapaxes(1, 2)
    shared_counts = confusions.sum((-2, -1))
    is_comparable = (shared_counts >= MIN_SHARED_SLIDES) & ~np.eye(len(readers), dtype=bool)
    model_estimates, model_kappas = _compare_model_with_readers(readings, sample, seed)

    def index_by_reader(values: Float64Array) -> dict[str, float | None]:
        return dict(zip(readers, map(convert_to_optional, values), strict=True))

    def build_kappa(name: str) -> PanelKappa:
        pairwise = np.where(is_comparable, compute_kappa(confusions, _KAPPA_POWERS[name]), np.nan)
        return PanelKappa(
            pairwise=dict(zip(readers, map(index_by_reader, pairwise), strict=True)),
            reader_means=index_by_reader(compute_defined_mean(pairwise)),
            model_kappas=index_by_reader(model_kappas[name]),
            model_mean=model_estimates[name],
        )

    return PanelAgreement(
        slide_counts=dict(zip(readers, shared_counts.diagonal().astype(int).tolist(), strict=True)),
        quadratic=build_kappa("qwk"),
        linear=build_kappa("linear_kappa"),
    )


def _compare_model_with_readers(
    readings: Int64Array, sample: EvaluationSample, seed: int
) -> tuple[dict[str, Estimate], dict[str, Float64Array]]:
    """Return, by weighting, the model's mean kappa and its kappa with each reader."""
    indices = compute_cell_indices(readings, sample.predicted_grades[:, None])
    cells = np.equal.outer(indices, range(CONFUSION_SIZE))  # An unread slide's index is negative.
    unit_counts = sum_by_unit(cells.reshape(len(readings), -1), sample.units)
    is_comparable = (readings != _NOT_READ).sum(0) >= MIN_SHARED_SLIDES

    def compute_kappas(counts: DrawCounts) -> dict[str, Float64Array]:
        confusions = compute_totals(counts, unit_counts).reshape(len(counts), -1, *CONFUSION_SHAPE)
        return {
            name: np.where(is_comparable, compute_kappa(confusions, power), np.nan)
            for name, power in _KAPPA_POWERS.items()
        }

    def compute_means(counts: DrawCounts) -> dict[str, Float64Array]:
        return {name: compute_defined_mean(value) for name, value in compute_kappas(counts).items()}

    observed = sample.unit_multiplicities
    # The matrix product dominates, and is faster on larger blocks of draws.
    estimates = compute_bootstrap_estimates(compute_means, observed, len(observed) // 8 + 1, seed)
    kappas = compute_kappas(observed[None].astype(np.int32))
    return estimates, {name: values[0] for name, values in kappas.items()}

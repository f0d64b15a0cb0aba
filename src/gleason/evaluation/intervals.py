"""Bootstrap intervals that resample whole units, such as patients, whose slides are correlated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from gleason.arrays import Float32Array, Float64Array, Int64Array, Mask
from gleason.evaluation.statistics import DrawCounts, divide_or_nan

DRAW_COUNT = 2000
CONFIDENCE_LEVEL = 0.95
MIN_UNITS = 5

_TAIL = (1 - CONFIDENCE_LEVEL) / 2
_BLOCK_ELEMENTS = 1 << 18  # Slides times draws in one block, which then fits in the CPU cache.
_MIN_UNITS_PER_PATTERN = 8  # Below this, a multinomial draw is slower than drawing each unit.

Statistics = Callable[[DrawCounts], Mapping[str, Float64Array]]
"""Maps the draws, (draws, units), to each metric's (draws,) values."""

TotalStatistics = Callable[[Float64Array], Mapping[str, Float64Array]]
"""Maps the column totals of each draw, (draws, columns), to each metric's (draws,) values."""

Proportion = tuple[Mask, Mask]
"""Which slides are successes, and which slides are in the denominator."""


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. None is undefined."""

    value: float | None = None
    interval: tuple[float, float] | None = None


def serialise_estimates(estimates: Mapping[str, Estimate]) -> dict[str, object]:
    """Return each value under its name, followed by all the intervals under `intervals`."""
    values: dict[str, object] = {name: estimate.value for name, estimate in estimates.items()}
    return values | {"intervals": {name: item.interval for name, item in estimates.items()}}


def convert_to_optional(value: float) -> float | None:
    """Return `value` as a float, or None if it is not finite."""
    return float(value) if np.isfinite(value) else None


def assign_unit_indices(slide_ids: Sequence[str], groups: Mapping[str, str]) -> Int64Array:
    """Number the slides' groups from 0. A slide that is not in `groups` is a unit of its own."""
    indices: dict[tuple[bool, str], int] = {}
    keys = ((slide in groups, groups.get(slide, slide)) for slide in slide_ids)
    return np.array([indices.setdefault(key, len(indices)) for key in keys], np.int64)


def count_units(units: Int64Array) -> int:
    """Return the number of units in the result of `assign_unit_indices`."""
    return int(units.max(initial=-1)) + 1


def sum_by_unit(slide_counts: ArrayLike, units: Int64Array) -> Float32Array:
    """Sum the rows of `slide_counts`, (slides, columns), into (units, columns)."""
    values = np.asarray(slide_counts, np.float32)
    order = np.argsort(units, kind="stable")
    starts = np.searchsorted(units[order], np.arange(count_units(units)))
    return np.add.reduceat(values[order], starts) if len(starts) < len(values) else values[order]


def compute_totals(counts: DrawCounts, unit_counts: Float32Array) -> Float64Array:
    """Return the column totals of each draw, given the result of `sum_by_unit`."""
    return (counts.astype(np.float32) @ unit_counts).astype(np.float64)


def compute_point_estimates(
    statistics: Statistics, multiplicities: Int64Array
) -> dict[str, float | None]:
    """Return the statistics of the sample in which each unit occurs `multiplicities` times."""
    values = statistics(multiplicities[None].astype(np.int32))
    return {name: convert_to_optional(value[0]) for name, value in values.items()}


def compute_bootstrap_estimates(
    statistics: Statistics, multiplicities: Int64Array, slide_count: int, seed: int
) -> dict[str, Estimate]:
    """Return each statistic with its percentile interval.

    There is no interval from fewer than `MIN_UNITS` units, or if most draws are undefined.

    Args:
        statistics: The function to evaluate on each draw.
        multiplicities: How many units of the cohort each unit of `statistics` represents.
        slide_count: How many rows `statistics` processes per draw, which sets the block size.
        seed: The seed of the draws.
    """
    values = compute_point_estimates(statistics, multiplicities)
    if multiplicities.sum() < MIN_UNITS:
        return {name: Estimate(value) for name, value in values.items()}
    rng, block_size = np.random.default_rng(seed), max(1, _BLOCK_ELEMENTS // slide_count)
    blocks = [
        statistics(_draw_units(rng, min(block_size, DRAW_COUNT - start), multiplicities))
        for start in range(0, DRAW_COUNT, block_size)
    ]
    return {
        name: Estimate(value, _compute_interval(np.concatenate([block[name] for block in blocks])))
        for name, value in values.items()
    }


def estimate_from_totals(
    statistics: TotalStatistics, unit_counts: Float32Array, seed: int
) -> dict[str, Estimate]:
    """Bootstrap statistics that depend only on the column totals of `unit_counts`.

    Units with equal rows are interchangeable, so one multinomial category represents them all.
    """
    patterns, multiplicities = np.unique(unit_counts, axis=0, return_counts=True)
    if len(patterns) * _MIN_UNITS_PER_PATTERN > len(unit_counts):
        patterns, multiplicities = unit_counts, np.ones(len(unit_counts), np.int64)
    return compute_bootstrap_estimates(
        lambda counts: statistics(compute_totals(counts, patterns)),
        multiplicities,
        len(patterns),
        seed,
    )


def estimate_proportions(
    proportions: Mapping[str, Proportion], units: Int64Array, seed: int
) -> dict[str, Estimate]:
    """Return each proportion with its interval, which `apply_exact_bound` keeps from collapsing."""
    columns = [
        mask
        for success, included in proportions.values()
        for mask in (success & included, included)
    ]

    def compute_ratios(totals: Float64Array) -> dict[str, Float64Array]:
        ratios = divide_or_nan(totals[:, 0::2], totals[:, 1::2])
        return dict(zip(proportions, ratios.T, strict=True))

    estimates = estimate_from_totals(compute_ratios, sum_by_unit(np.stack(columns, 1), units), seed)
    return {
        name: apply_exact_bound(estimates[name], units[included])
        for name, (_, included) in proportions.items()
    }


def apply_exact_bound(estimate: Estimate, included_units: Int64Array) -> Estimate:
    """Give a proportion of 0 or 1 the Clopper-Pearson interval for its number of units.

    Every bootstrap draw of such a proportion is the same, which would imply certainty.

    Args:
        estimate: A proportion with its bootstrap interval.
        included_units: The unit of each slide in the proportion's denominator.
    """
    if estimate.interval is None or estimate.value not in (0, 1):
        return estimate
    bound = float(_TAIL ** (1 / len(np.unique(included_units))))
    return Estimate(estimate.value, (bound, 1.0) if estimate.value else (0.0, 1 - bound))


def _draw_units(
    rng: np.random.Generator, draw_count: int, multiplicities: Int64Array
) -> DrawCounts:
    size = int(multiplicities.sum())
    if size > len(multiplicities):
        return rng.multinomial(size, multiplicities / size, draw_count).astype(np.int32)
    indices = rng.integers(size, size=(draw_count, size))
    indices += size * np.arange(draw_count)[:, None]
    counts = np.bincount(indices.ravel(), minlength=indices.size)
    return counts.reshape(indices.shape).astype(np.int32)


def _compute_interval(draws: Float64Array) -> tuple[float, float] | None:
    defined = draws[np.isfinite(draws)]
    if len(defined) < len(draws) / 2:
        return None
    lower, upper = np.quantile(defined, [_TAIL, 1 - _TAIL])
    return float(lower), float(upper)

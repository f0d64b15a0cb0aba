"""Selection of the tiles that a reader should check first."""

from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float32Array, Float64Array, Mask, Pixels
from gleason.formatting import format_probability
from gleason.grades import PATTERNS
from gleason.pathology.measurement import SUSPICIOUS_PROBABILITY
from gleason.reports.figures.layers import Layer, reshape_to_cells
from gleason.results import SlideGrade, TileMaps, classify_tiles

HOTSPOT_COUNT = 6
MAX_SUSPICIOUS_COUNT = 12

_MIN_DISTANCE_TILES = 1.5
_MAX_GLASS_CHROMA = 20


class Hotspot(NamedTuple):
    """The centre and the side, in level-0 pixels, of a tile or of one of its cells."""

    x: float
    y: float
    side: float
    label: str


def select_hotspots(
    maps: TileMaps,
    layer: Layer,
    overview: Pixels | None = None,
    downsample: float = 1,
    *,
    grade: SlideGrade | None = None,
) -> list[Hotspot]:
    """Select the tiles that decide a slide's grade, or that cast most doubt on a benign one.

    Args:
        maps: The slide's maps.
        layer: The layer that ranks the tiles if `maps` has no patterns.
        overview: The whole canvas at low resolution, by which glass is avoided.
        downsample: Level-0 pixels per pixel of `overview`.
        grade: The slide's result. For grade 0 the tiles are ranked by their score alone, and
            for an out-of-distribution slide the labels give no probabilities.

    Returns:
        Up to `HOTSPOT_COUNT` hotspots; for a benign slide with more suspicious tiles than that,
        up to `MAX_SUSPICIOUS_COUNT`.
    """
    is_benign = grade is not None and grade.isup_grade == 0
    if maps.patterns is None:
        if layer.name not in maps.layers:
            return []
        is_flagged = is_benign and grade is not None and grade.review
        return _select_layer_hotspots(maps, layer, overview, downsample, is_flagged=is_flagged)
    classes = classify_tiles(maps.patterns)
    if is_benign or not classes.any():
        tiles = _rank_suspicious_tiles(maps, maps.patterns)
    else:
        # Many tiles of a pattern have similar probabilities, so those full of tissue are preferred.
        weights = np.ones(len(classes))
        if overview is not None:
            weights += _sample_stain(maps, overview, downsample, (5, 5)).mean((1, 2)) / 4
        tiles = _rank_pattern_tiles(maps, maps.patterns, classes, weights)
    is_calibrated = not (grade and grade.out_of_distribution)
    hotspots = []
    for tile in tiles:
        x, y = (maps.coords[tile] + maps.side / 2).tolist()
        label = _format_label(maps.patterns[tile], int(classes[tile]), is_calibrated=is_calibrated)
        is_excluded = maps.excluded is not None and maps.excluded[tile]
        hotspots.append(Hotspot(x, y, maps.side, f"{label}, not counted" if is_excluded else label))
    return hotspots


def _select_layer_hotspots(
    maps: TileMaps, layer: Layer, overview: Pixels | None, downsample: float, *, is_flagged: bool
) -> list[Hotspot]:
    cells = np.nan_to_num(reshape_to_cells(maps.layers[layer.name]), nan=-np.inf, neginf=-np.inf)
    row_count, column_count = cells.shape[1:]
    if overview is not None and row_count > 1:  # A mosaic's tile can be mostly glass.
        is_stained = _sample_stain(maps, overview, downsample, (row_count, column_count))
        cells = np.where(is_stained, cells, -np.inf)
    hotspots, label = [], f"High {layer.title.lower()}"
    for tile in _find_peaks(maps, cells.max((1, 2)), skip_neighbours=not is_flagged):
        row, column = divmod(int(cells[tile].argmax()), column_count)
        offset = (np.array([column, row]) + 0.5) / (column_count, row_count)
        x, y = (maps.coords[tile] + maps.side * offset).tolist()
        hotspots.append(Hotspot(x, y, maps.side / column_count, label))
    return hotspots


def _rank_suspicious_tiles(maps: TileMaps, patterns: Float32Array) -> list[int]:
    """Return the suspicious tiles, adjacent or not, then separate peaks up to the usual count."""
    risks = 1 - patterns[:, 0]
    ranked = np.argsort(-risks, kind="stable")[:MAX_SUSPICIOUS_COUNT]
    suspicious = ranked[risks[ranked] > SUSPICIOUS_PROBABILITY].tolist()
    others = _find_peaks(maps, np.where(risks > SUSPICIOUS_PROBABILITY, np.nan, risks))
    return [*suspicious, *islice(others, max(0, HOTSPOT_COUNT - len(suspicious)))]


def _rank_pattern_tiles(
    maps: TileMaps, patterns: Float32Array, classes: NDArray[np.intp], weights: Float64Array
) -> list[int]:
    """Take the best tile of each pattern in turn, highest pattern first, counted tiles first."""
    if maps.excluded is not None:
        weights = np.where(maps.excluded, weights / 100, weights)
    by_pattern = [
        _find_peaks(maps, np.where(classes == column, patterns[:, column] * weights, np.nan))
        for column in range(len(PATTERNS), 0, -1)
    ]
    interleaved = chain.from_iterable(zip_longest(*by_pattern))
    return list(islice((tile for tile in interleaved if tile is not None), HOTSPOT_COUNT))


def _format_label(probabilities: Float32Array, column: int, *, is_calibrated: bool) -> str:
    if not is_calibrated:
        return f"Suggested pattern {PATTERNS[column - 1]}" if column else "No pattern suggested"
    if column:
        return f"Pattern {PATTERNS[column - 1]} ({format_probability(probabilities[column])})"
    risk = 1 - float(probabilities[0])
    finding = "Suspicious" if risk > SUSPICIOUS_PROBABILITY else "Benign"
    return f"{finding} ({format_probability(risk)} cancer)"


def _sample_stain(
    maps: TileMaps, overview: Pixels, downsample: float, shape: tuple[int, int]
) -> Mask:
    """Return (N, *shape) True where a grid of points across each tile is not glass."""
    rows, columns = (
        ((maps.coords[:, [axis]] + maps.side * (np.arange(count) + 0.5) / count) / downsample)
        .astype(int)
        .clip(0, length - 1)
        for axis, count, length in zip((1, 0), shape, overview.shape[:2], strict=True)
    )
    colours = overview[rows[:, :, None], columns[:, None]]
    return np.asarray(np.ptp(colours, axis=-1) > _MAX_GLASS_CHROMA)


def _find_peaks(
    maps: TileMaps, scores: NDArray[np.floating], *, skip_neighbours: bool = True
) -> Iterator[int]:
    """Yield up to `HOTSPOT_COUNT` tiles in descending order of their finite `scores`."""
    remaining = np.where(np.isfinite(scores), scores, -np.inf)
    for _ in range(HOTSPOT_COUNT):
        tile = int(remaining.argmax())
        if remaining[tile] == -np.inf:
            return
        yield tile
        remaining[tile] = -np.inf
        if skip_neighbours:
            distances = np.abs(maps.coords - maps.coords[tile]).max(1)
            remaining[distances < _MIN_DISTANCE_TILES * maps.side] = -np.inf

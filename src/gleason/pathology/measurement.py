"""The Gleason score and the tumour measurements of a pattern map.

Areas are counted in full tiles of tissue, so that they are defined without a known scale. Each
tile stands for the square of one stride at its centre, so overlapping tiles are not counted twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float64Array, Mask
from gleason.grades import BENIGN, PATTERNS, SCORES, GleasonScore, Specimen, compute_score
from gleason.pathology.cores import TissuePiece, has_mismatched_sections, measure_pieces
from gleason.pathology.pattern_fractions import get_typical_fractions
from gleason.pathology.tile_grid import Indices, find_connected_components
from gleason.results import Measurements, PieceMeasurement, TileMaps, classify_tiles

MAX_GAP_MM = 1.0
MIN_CORE_MM = 2.0
SUSPICIOUS_PROBABILITY = 0.1
MINIMUM_AREAS = (1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0)

SUSPICIOUS_TILES_REASON = "graded benign, but some tiles look like tumour"
MISMATCHED_SECTIONS_REASON = (
    "pieces that lie side by side may be different cores, so check which were counted"
)


@dataclass(frozen=True)
class PatternAnalysis:
    """The result of `analyse_patterns`.

    Attributes:
        score: The Gleason score, which always belongs to the slide's grade.
        measurements: The extent of the tumour.
        review_reasons: The ways in which the map casts doubt on the grade or the measurements.
        excluded: (N,) True for tiles of small foci that the score and measurements leave out.
        centre_lines: As `TileMaps.centre_lines` but in tile widths; None without lengths.
    """

    score: GleasonScore
    measurements: Measurements
    review_reasons: tuple[str, ...]
    excluded: Mask
    centre_lines: Float64Array | None

    def annotate_maps(self, maps: TileMaps | None) -> TileMaps | None:
        """Return `maps` with the excluded tiles and the centre lines; None for None."""
        if maps is None:
            return None
        lines, scale = self.centre_lines, (maps.side, maps.side, 1, 1)
        centre_lines = None if lines is None else (lines * scale).astype(np.float32)
        return replace(maps, excluded=self.excluded, centre_lines=centre_lines)


class _Tiles(NamedTuple):
    """`cells` are positions in strides; `areas` is each tile's tissue in full tiles."""

    cells: Float64Array | None
    tissue: Float64Array
    areas: Float64Array


def analyse_patterns(
    patterns: NDArray[Any],
    *,
    cells: NDArray[Any] | None,
    tissue: NDArray[Any] | None,
    tile_mm: float | None,
    grade: int,
    specimen: Specimen,
    minimum_area: float,
    stride: float = 1.0,
    suspicious_probability: float = SUSPICIOUS_PROBABILITY,
) -> PatternAnalysis:
    """Score and measure a slide from its pattern map.

    A slide graded benign measures no tumour. A model that was trained without benign tissue gives
    it probability 0 and cannot delimit the tumour, so the tumour's extent is left undefined.

    Args:
        patterns: (N, 4) probabilities of benign and of patterns 3, 4 and 5.
        cells: (N, 2) top-left tile positions in tile widths, or None if they are unknown.
        tissue: (N,) tissue fraction of each tile, or None for full tiles.
        tile_mm: The width of a tile, or None if the scale is unknown.
        grade: The slide's ISUP grade group, which the score never contradicts.
        specimen: Selects the scoring rule, and whether lengths are measured.
        minimum_area: The area in tiles above which a focus or a pattern counts.
        stride: The distance between adjacent tiles, in tile widths.
        suspicious_probability: The tumour probability above which tiles cast doubt on a benign
            grade.

    Returns:
        The score, the measurements, the review reasons and the excluded tiles.
    """
    tiles = _build_tiles(len(patterns), cells, tissue, stride)
    all_classes = classify_tiles(patterns)
    # Gaps count as tumour, so each isolated false positive would add up to MAX_GAP_MM of length.
    excluded = (all_classes > 0) & (_compute_focus_areas(all_classes > 0, tiles) <= minimum_area)
    classes = all_classes * ~excluded
    areas = _sum_pattern_areas(classes, tiles)
    map_score = _score_areas(areas, specimen, minimum_area)
    score = map_score if map_score.grade == grade else _find_nearest_score(areas, grade)

    measured_classes = classes * (grade > 0)
    measurements = _measure_areas(measured_classes, tiles, tile_mm)
    has_extent = bool(patterns[:, 0].any() and (classes.any() or not grade))
    if not has_extent:
        measurements = Measurements(pattern4_percent=measurements.pattern4_percent)

    reasons: tuple[str, ...] = ()
    if grade:
        all_areas = _sum_pattern_areas(all_classes, tiles)
        reasons = _check_score(score, map_score, all_areas, minimum_area)
    elif tiles.areas[patterns[:, 0] < 1 - suspicious_probability].sum() > minimum_area:
        reasons = (SUSPICIOUS_TILES_REASON,)

    if tiles.cells is None or tile_mm is None or specimen != "biopsy":
        return PatternAnalysis(score, measurements, reasons, excluded, centre_lines=None)
    cell_mm = tile_mm * stride
    pieces = measure_pieces(tiles.cells, tiles.tissue, measured_classes, MAX_GAP_MM / cell_mm)
    if has_extent and has_mismatched_sections(pieces, MIN_CORE_MM / cell_mm):
        reasons += (MISMATCHED_SECTIONS_REASON,)
    return PatternAnalysis(
        score,
        _add_lengths(measurements, pieces, cell_mm, has_extent=has_extent),
        reasons,
        excluded,
        _trace_centre_lines(pieces, stride, has_extent=has_extent),
    )


def compute_candidate_areas(
    patterns: NDArray[Any],
    cells: NDArray[Any] | None,
    tissue: NDArray[Any] | None,
    stride: float = 1.0,
) -> Float64Array:
    """Summarise one slide for `fit_minimum_area`. The arguments are as in `analyse_patterns`.

    Returns:
        The areas of patterns 3, 4 and 5 that remain under each of `MINIMUM_AREAS`.
    """
    tiles, classes = _build_tiles(len(patterns), cells, tissue, stride), classify_tiles(patterns)
    focus_areas = _compute_focus_areas(classes > 0, tiles)
    return np.array(
        [_sum_pattern_areas(classes * (focus_areas > area), tiles) for area in MINIMUM_AREAS]
    )


def fit_minimum_area(
    summaries: Sequence[Float64Array], true_grades: Sequence[int], specimen: Specimen
) -> float:
    """Choose the minimum area at which out-of-fold maps best reproduce the labels.

    Args:
        summaries: Each slide's result of `compute_candidate_areas`.
        true_grades: Each slide's label.
        specimen: Selects the scoring rule.

    Returns:
        The smallest of `MINIMUM_AREAS` with the least absolute error in grade.
    """
    errors = [
        sum(
            abs(_score_areas(summary[index], specimen, area).grade - grade)
            for summary, grade in zip(summaries, true_grades, strict=True)
        )
        for index, area in enumerate(MINIMUM_AREAS)
    ]
    return MINIMUM_AREAS[int(np.argmin(errors))]


def _build_tiles(
    tile_count: int, cells: NDArray[Any] | None, tissue: NDArray[Any] | None, stride: float
) -> _Tiles:
    fractions = np.ones(tile_count) if tissue is None else np.asarray(tissue, float).clip(0.01, 1)
    positions = None if cells is None else np.asarray(cells, float) / stride
    return _Tiles(positions, fractions, fractions * stride**2)


def _sum_pattern_areas(classes: Indices, tiles: _Tiles) -> Float64Array:
    return np.bincount(classes, tiles.areas, minlength=4)[1:].astype(float)


def _compute_focus_areas(is_tumour: Mask, tiles: _Tiles) -> Float64Array:
    """Return the area of each tile's focus; infinite for the largest, which is never excluded."""
    areas, tumour = np.zeros(len(is_tumour)), np.flatnonzero(is_tumour)
    if tiles.cells is None:
        foci = [np.arange(len(tumour))]
    else:
        foci = find_connected_components(tiles.cells[tumour])
    for focus in foci:
        areas[tumour[focus]] = tiles.areas[tumour[focus]].sum()
    return np.where(is_tumour & (areas == areas.max()), np.inf, areas)


def _score_areas(areas: Float64Array, specimen: Specimen, minimum_area: float) -> GleasonScore:
    counted = {p: area for p, area in zip(PATTERNS, areas, strict=True) if area > minimum_area}
    return compute_score(counted, specimen)


def _find_nearest_score(areas: Float64Array, grade: int) -> GleasonScore:
    """Return the score of `grade` whose typical fractions are nearest to those of `areas`."""
    fractions = areas / areas.sum() if areas.any() else np.array([0, 1, 0])
    return min(
        (score for score in SCORES if score.grade == grade),
        key=lambda score: float(np.abs(fractions - get_typical_fractions(score)).sum()),
    )


def _measure_areas(classes: Indices, tiles: _Tiles, tile_mm: float | None) -> Measurements:
    areas = _sum_pattern_areas(classes, tiles)
    areas_mm2 = [None] * 3 if tile_mm is None else (areas * tile_mm**2).tolist()
    return Measurements(
        tumour_percent=float(100 * areas.sum() / tiles.areas.sum()),
        pattern4_percent=float(100 * areas[1] / areas.sum()) if areas.any() else None,
        pattern3_mm2=areas_mm2[0],
        pattern4_mm2=areas_mm2[1],
        pattern5_mm2=areas_mm2[2],
    )


def _add_lengths(
    measurements: Measurements, pieces: Sequence[TissuePiece], cell_mm: float, *, has_extent: bool
) -> Measurements:
    """Add the lengths, and replace involvement by area with involvement by length."""
    tissue_mm = cell_mm * sum(piece.length for piece in pieces if piece.counted)
    tumour_mm = cell_mm * sum(piece.tumour_length for piece in pieces if piece.counted)
    return replace(
        measurements,
        tumour_percent=100 * tumour_mm / tissue_mm if has_extent else None,
        tumour_mm=tumour_mm if has_extent else None,
        tissue_mm=tissue_mm,
        pieces=tuple(
            PieceMeasurement(
                tissue_mm=round(cell_mm * piece.length, 3),
                tumour_mm=round(cell_mm * piece.tumour_length, 3) if has_extent else None,
                counted=piece.counted,
            )
            for piece in pieces
        ),
    )


def _trace_centre_lines(
    pieces: Sequence[TissuePiece], stride: float, *, has_extent: bool
) -> Float64Array:
    rows = []
    for index, piece in enumerate(pieces):
        points, is_tumour = piece.trace_centre_line()
        centres = points * stride + 0.5  # Positions are those of top-left corners.
        rows.append(np.column_stack([centres, np.full(len(points), index), is_tumour & has_extent]))
    return np.concatenate(rows)


def _check_score(
    score: GleasonScore, map_score: GleasonScore, all_areas: Float64Array, minimum_area: float
) -> tuple[str, ...]:
    if map_score == BENIGN:
        return ("graded as cancer, but the map shows too little tumour to score",)
    if map_score != score:
        return (f"the pattern map alone reads {map_score}",)
    return tuple(
        f"a trace of pattern {pattern}, too small to count"
        for pattern, area in zip(PATTERNS, all_areas, strict=True)
        if pattern > max(score) and 0 < area <= minimum_area
    )

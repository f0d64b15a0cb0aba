"""Lengths of tissue and tumour along the pieces of a biopsy.

Positions and lengths are in units of the distance between adjacent tiles.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gleason.arrays import Float64Array, Mask
from gleason.pathology.centre_line import CentreLine, fit_centre_line
from gleason.pathology.tile_grid import Indices, find_connected_components

SECTION_LENGTH_RATIO = 0.75
SECTION_COSINE = 0.9
SECTION_OVERLAP = 0.5
MAX_FRAGMENT_LENGTH_RATIO = 0.4
MATCHING_SIZE_RATIO = 0.85
MATCHING_TUMOUR_IOU = 0.5

_TRACE_STEP = 2.0
_PROFILE_SAMPLES = 200
_EPSILON = 1e-9


@dataclass(frozen=True)
class TissuePiece:
    """One connected piece of tissue.

    Attributes:
        line: The centre line.
        start: The arc length on `line` at which the tissue starts.
        length: The length of the tissue.
        area: The area of the tissue.
        tumour_spans: (K, 2) arc lengths at which tumour starts and ends.
        primary_class: The most common class of its tumour tiles, or 0 without tumour.
        centre: The mean tile position.
        chord: The vector from the start to the end, by linear regression.
        counted: False if the piece is taken for another section of a more involved piece.
    """

    line: CentreLine
    start: float
    length: float
    area: float
    tumour_spans: Float64Array
    primary_class: int
    centre: Float64Array
    chord: Float64Array
    counted: bool = True

    @property
    def tumour_length(self) -> float:
        """The total length of `tumour_spans`."""
        return float(np.diff(self.tumour_spans).sum())

    def is_tumour_at(self, arc_lengths: Float64Array) -> Mask:
        """Return whether each of `arc_lengths` lies within a tumour span."""
        return np.asarray(np.searchsorted(self.tumour_spans.ravel(), arc_lengths) % 2 == 1)

    def trace_centre_line(self) -> tuple[Float64Array, Mask]:
        """Return (M, 2) points along the piece, and whether the segment after each is tumour."""
        point_count = int(self.length / _TRACE_STEP) + 2
        regular = np.linspace(self.start, self.start + self.length, point_count)
        arc_lengths = np.union1d(regular, self.tumour_spans)
        is_tumour = self.is_tumour_at((arc_lengths[:-1] + arc_lengths[1:]) / 2)
        return self.line.interpolate(arc_lengths), np.append(is_tumour, False)


def measure_pieces(
    cells: Float64Array, tissue: Float64Array, classes: Indices, max_gap: float
) -> list[TissuePiece]:
    """Measure each connected piece, and decide which of them count.

    Fragments are all counted. Pieces of similar length that lie parallel and side by side are
    taken for sections of one core, and only the one with the most tumour is counted.

    Args:
        cells: (N, 2) tile positions.
        tissue: (N,) tissue fraction of each tile.
        classes: (N,) class of each tile; 0 is benign.
        max_gap: Benign stretches shorter than this between tumour count as tumour.

    Returns:
        The pieces, longest first.
    """
    pieces = [
        _measure_piece(cells[indices], tissue[indices], classes[indices], max_gap)
        for indices in find_connected_components(cells)
    ]
    pieces.sort(key=lambda piece: (piece.tumour_length, piece.length), reverse=True)
    lengths = np.array([piece.length for piece in pieces])
    layout = _PieceLayout(pieces)
    for index, piece in enumerate(pieces):
        is_similar = np.abs(np.log(lengths / piece.length)) < -np.log(SECTION_LENGTH_RATIO)
        if (is_similar & layout.find_side_by_side(index))[:index].any():
            pieces[index] = replace(piece, counted=False)
    return sorted(pieces, key=lambda piece: piece.length, reverse=True)


def has_mismatched_sections(pieces: Sequence[TissuePiece], min_core_length: float) -> bool:
    """Test whether pieces that lie side by side may be different cores.

    Args:
        pieces: The result of `measure_pieces`.
        min_core_length: Pieces shorter than this are compared only if they could be sections.

    Returns:
        True if a piece with tumour lies beside one that differs from it in size, in the position
        of its tumour or in its primary pattern, and is too long to be a fragment of it.
    """
    lengths, layout = np.array([piece.length for piece in pieces]), _PieceLayout(pieces)
    for index, piece in enumerate(pieces):
        if not piece.tumour_length:
            continue
        shorter = np.minimum(lengths, piece.length)
        min_ratios = np.where(
            shorter >= min_core_length, MAX_FRAGMENT_LENGTH_RATIO, SECTION_LENGTH_RATIO
        )
        is_comparable = shorter > min_ratios * np.maximum(lengths, piece.length)
        for other in np.flatnonzero(is_comparable & layout.find_side_by_side(index)).tolist():
            if other != index and not _is_same_core(piece, pieces[other]):
                return True
    return False


class _PieceLayout:
    """The centres and directions of pieces, as arrays."""

    def __init__(self, pieces: Sequence[TissuePiece]) -> None:
        chords = np.array([piece.chord for piece in pieces]).reshape(-1, 2)
        self._centres = np.array([piece.centre for piece in pieces]).reshape(-1, 2)
        self._spans = np.hypot(*chords.T) + _EPSILON
        self._directions = chords / self._spans[:, None]

    def find_side_by_side(self, index: int) -> Mask:
        """Return which pieces are parallel to piece `index` and have their centre beside it."""
        direction = self._directions[index]
        is_parallel = np.abs(self._directions @ direction) > SECTION_COSINE
        shift = np.abs((self._centres - self._centres[index]) @ direction)
        return np.asarray(is_parallel & (shift < (1 - SECTION_OVERLAP) * self._spans[index]))


def _measure_piece(
    cells: Float64Array, tissue: Float64Array, classes: Indices, max_gap: float
) -> TissuePiece:
    line, positions = fit_centre_line(cells, tissue)
    starts, ends, is_tumour = positions - tissue / 2, positions + tissue / 2, classes > 0
    length, centre = float(ends.max() - starts.min()), cells.mean(0)
    covariance = (cells - centre).T @ (positions - positions.mean())
    return TissuePiece(
        line=line,
        start=float(starts.min()),
        length=length,
        area=float(tissue.sum()),
        tumour_spans=_merge_intervals(starts[is_tumour], ends[is_tumour], max_gap),
        primary_class=int(np.bincount(classes, tissue * is_tumour).argmax()),
        centre=centre,
        chord=length * covariance / (len(positions) * positions.var() + _EPSILON),
    )


def _merge_intervals(starts: Float64Array, ends: Float64Array, max_gap: float) -> Float64Array:
    """Return the (K, 2) union of the intervals, with gaps shorter than `max_gap` filled."""
    if not len(starts):
        return np.zeros((0, 2))
    starts, ends = np.sort(starts), np.sort(ends)
    is_break = starts[1:] - ends[:-1] >= max_gap
    return np.column_stack([starts[np.r_[True, is_break]], ends[np.r_[is_break, True]]])


def _is_same_core(first: TissuePiece, second: TissuePiece) -> bool:
    fractions = (np.arange(_PROFILE_SAMPLES) + 0.5) / _PROFILE_SAMPLES
    first_profile, second_profile = (
        piece.is_tumour_at(piece.start + fractions * piece.length) for piece in (first, second)
    )
    if first.chord @ second.chord < 0:
        second_profile = second_profile[::-1]
    intersection, union = first_profile & second_profile, first_profile | second_profile
    sizes = np.array([(piece.length, piece.area) for piece in (first, second)])
    return bool(
        (sizes.min(0) >= MATCHING_SIZE_RATIO * sizes.max(0)).all()
        and first.primary_class == second.primary_class
        and intersection.sum() >= MATCHING_TUMOUR_IOU * union.sum()
    )

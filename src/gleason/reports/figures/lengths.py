"""The measured lengths, drawn along the pieces of a biopsy."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

import cv2
import numpy as np

from gleason.arrays import Float32Array, Float64Array, Pixels
from gleason.formatting import format_quantity
from gleason.reports.figures.geometry import FIXED_POINT_BITS, convert_to_fixed_point
from gleason.results import PieceMeasurement

PIECE_NAMES = ascii_uppercase[:12]

_TICK_PIXELS = 11
_MIN_LABELLED_FRACTION = 0.1


class LengthLabel(NamedTuple):
    """A piece's label, at `x` and `y` as fractions of the image's width and height."""

    x: float
    y: float
    text: str


def draw_lengths(
    pixels: Pixels,
    centre_lines: Float32Array,
    pieces: Sequence[PieceMeasurement],
    matrix: Float64Array,
) -> list[LengthLabel]:
    """Draw each piece's centre line into an image, thick where it counts as tumour.

    Args:
        pixels: The image, which is modified.
        centre_lines: As in `TileMaps`.
        pieces: The measurements to which `centre_lines` refers.
        matrix: The (2, 3) affine transform from level-0 pixels to the image.

    Returns:
        Labels for the pieces that have a name in `PIECE_NAMES`, except short benign fragments.
    """
    all_points = centre_lines[:, :2] @ matrix[:, :2].T + matrix[:, 2]
    boundaries = np.flatnonzero(np.diff(centre_lines[:, 2])) + 1
    lines = zip(
        np.split(all_points, boundaries), np.split(centre_lines[:, 3], boundaries), strict=True
    )
    labels, size = [], np.array(pixels.shape[1::-1])
    for index, (piece, (points, is_tumour)) in enumerate(zip(pieces, lines, strict=False)):
        edges = np.flatnonzero(np.diff(is_tumour, prepend=0)).reshape(-1, 2)
        spans = [points[start : stop + 1] for start, stop in edges]
        if not spans and piece.tissue_mm < _MIN_LABELLED_FRACTION * pieces[0].tissue_mm:
            continue
        colour = (0, 0, 0) if piece.counted else (110, 110, 110)
        _draw_polylines(pixels, [points], colour, width=1)
        ticks = [_build_tick(end) for span in spans for end in (span, span[::-1])]
        _draw_polylines(pixels, [*spans, *ticks], colour, width=3)
        if index < len(PIECE_NAMES):
            anchor = _find_midpoint(max(spans, key=_compute_length) if spans else points)
            name = PIECE_NAMES[index] if len(pieces) > 1 else ""
            if text := _format_label(name, piece):
                x, y = (anchor / size).clip(0, 1).tolist()
                labels.append(LengthLabel(x, y, text))
    return labels


def _format_label(name: str, piece: PieceMeasurement) -> str:
    length = format_quantity(piece.tumour_mm, " mm") if piece.tumour_mm else ""
    text = ": ".join(filter(None, [name, length]))
    return text if piece.counted else f"{text}, not counted"


def _build_tick(span: Float64Array) -> Float64Array:
    """Return a short segment across the start of `span`."""
    dx, dy = span[min(2, len(span) - 1)] - span[0]
    normal = np.array([-dy, dx]) / max(np.hypot(dx, dy), 1e-9)
    return np.asarray(span[0] + _TICK_PIXELS * np.array([normal, -normal]))


def _compute_length(points: Float64Array) -> float:
    return float(np.hypot(*np.diff(points, axis=0).T).sum())


def _find_midpoint(points: Float64Array) -> Float64Array:
    distances = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
    return np.array([np.interp(distances[-1] / 2, distances, axis) for axis in points.T])


def _draw_polylines(
    pixels: Pixels, lines: Sequence[Float64Array], colour: tuple[int, int, int], width: int
) -> None:
    """Draw `lines` with a white border, which keeps them visible on every pattern's colour."""
    vertices = [convert_to_fixed_point(line) for line in lines]
    for line_colour, line_width in ((255, 255, 255), width + 2), (colour, width):
        cv2.polylines(
            pixels, vertices, False, line_colour, line_width, cv2.LINE_AA, FIXED_POINT_BITS
        )

"""Blur detection from the pixels of tiles.

Each test is a ratio of the detail at two scales, so the density of the stain does not affect it.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Mask, Pixels

# Coarser tiles lack the detail that the tests need.
MAX_FOCUS_MPP = 1.1

_MIN_SHARP_DETAIL_RATIO = 1.92
_MIN_MARGINAL_DETAIL_RATIO = 1.77
_MIN_COARSE_DETAIL_RATIO = 0.125
_NOISE_DETAIL = 1.3
# Smooth tissue makes an occasional sharp tile test as soft.
_MIN_SOFT_TILE_COUNT = 3
_MIN_SOFT_TILE_FRACTION = 0.02
_MIN_MARGINAL_TILE_FRACTION = 1 / 3


class Focus(IntEnum):
    """Result of the focus tests for one tile."""

    UNMEASURED = 0
    SHARP = 1
    MARGINAL = 2
    SOFT = 3
    BLURRED = 4


class FocusMeasurement(NamedTuple):
    """A tile's focus, and its sharpness: the detail before smoothing over the detail after it."""

    focus: Focus
    sharpness: float


def measure_focus(pixels: Pixels, side_um: float) -> FocusMeasurement:
    """Measure the focus of a tile.

    Args:
        pixels: Square RGB tile at `MAX_FOCUS_MPP` or finer.
        side_um: Side of the tile, in microns.

    Returns:
        `BLURRED` if the smoothed image at 1 um/px has little detail compared with the image at
        4 um/px; this test tolerates sensor noise. Otherwise `SOFT`, `MARGINAL` or `SHARP` in
        order of sharpness, which detects less blur. A `BLURRED` tile has a sharpness of 1.
    """
    coarse_size = max(4, round(side_um / 4))
    green = cv2.extractChannel(pixels, 1)
    fine = cv2.resize(green, (4 * coarse_size,) * 2, interpolation=cv2.INTER_AREA)
    coarse = cv2.resize(fine, (coarse_size,) * 2, interpolation=cv2.INTER_AREA)
    smoothed_detail = _measure_detail(cv2.GaussianBlur(fine.astype(np.float32), (3, 3), 0))
    expected_detail = _MIN_COARSE_DETAIL_RATIO * _measure_detail(coarse)
    if smoothed_detail < math.hypot(expected_detail, _NOISE_DETAIL):
        return FocusMeasurement(Focus.BLURRED, 1.0)
    detail_ratio = _measure_detail(fine) / smoothed_detail
    if detail_ratio < _MIN_MARGINAL_DETAIL_RATIO:
        return FocusMeasurement(Focus.SOFT, detail_ratio)
    focus = Focus.MARGINAL if detail_ratio < _MIN_SHARP_DETAIL_RATIO else Focus.SHARP
    return FocusMeasurement(focus, detail_ratio)


def select_blurred_tiles(focus: NDArray[np.uint8]) -> Mask:
    """Select the tiles of a slide that count as blurred.

    Args:
        focus: (N,) `Focus` value of each tile.

    Returns:
        (N,) mask of the `BLURRED` tiles, and of the `SOFT` and `MARGINAL` tiles if there are
        more of them than a sharp scan has.
    """
    measured_count = int(np.count_nonzero(focus))
    for level, min_fraction in (
        (Focus.MARGINAL, _MIN_MARGINAL_TILE_FRACTION),
        (Focus.SOFT, _MIN_SOFT_TILE_FRACTION),
    ):
        min_count = max(min(_MIN_SOFT_TILE_COUNT, measured_count), min_fraction * measured_count)
        if np.count_nonzero(selected := focus >= level) >= min_count:
            return selected
    return focus >= Focus.BLURRED


def _measure_detail(image: cv2.typing.MatLike) -> float:
    """Return the root mean square of the Laplacian of a square image."""
    return cv2.norm(cv2.Laplacian(image, cv2.CV_32F), cv2.NORM_L2) / len(image)

"""The tissue within a slide's tiles, to which maps are clipped. It affects no measurement."""

import math

import cv2
import numpy as np

from gleason.arrays import Mask, Pixels
from gleason.reports.figures.geometry import get_tile_bounds
from gleason.results import TileMaps

_OVERVIEW_PIXELS_PER_PIXEL = 2
_MAX_PIXELS = 4_000_000
_MIN_GREEN_DEFICIT = 10
_MAX_DARK_GREEN = 170
_LUMEN_PIXELS = 7
_MIN_TILE_COVERAGE = 0.02


def compute_tissue_mask(maps: TileMaps, overview: Pixels, downsample: float) -> Mask:
    """Segment stained tissue over the bounding box of the tiles.

    Args:
        maps: The maps whose tiles are to be clipped.
        overview: The whole canvas at low resolution.
        downsample: Level-0 pixels per pixel of `overview`.

    Returns:
        The value of `TileMaps.tissue_mask`. Gland lumens count as tissue. So does the whole of a
        pattern tile in which no stain is visible, so that clipping never hides a finding.
    """
    box = get_tile_bounds(maps)
    step = max(
        min(_OVERVIEW_PIXELS_PER_PIXEL * downsample, maps.side / 8),
        math.sqrt(box.width * box.height / _MAX_PIXELS),
    )
    size = np.maximum(np.rint(np.array(box[2:]) / step), 1).astype(int)
    step_x, step_y = steps = np.array(box[2:]) / size
    to_overview = np.array([(step_x, 0, box.x + step_x / 2), (0, step_y, box.y + step_y / 2)])
    pixels = cv2.warpAffine(
        overview,
        to_overview / downsample - np.array([(0, 0, 0.5), (0, 0, 0.5)]),
        tuple(size.tolist()),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    red, green, blue = cv2.split(pixels)
    # Haematoxylin and eosin both absorb green more than the mean of red and blue.
    green_deficit = cv2.subtract(cv2.addWeighted(red, 0.5, blue, 0.5, 0), green)
    stained = ((green_deficit > _MIN_GREEN_DEFICIT) | (green < _MAX_DARK_GREEN)).astype(np.uint8)
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_LUMEN_PIXELS, _LUMEN_PIXELS))
    padded = np.pad(stained, _LUMEN_PIXELS)
    inner = slice(_LUMEN_PIXELS, -_LUMEN_PIXELS)
    mask = np.ascontiguousarray(cv2.morphologyEx(padded, cv2.MORPH_CLOSE, kernel)[inner, inner])
    if not mask.any():
        return np.ones(mask.shape, bool)
    if maps.patterns is not None:
        corners = maps.coords - np.array(box[:2])
        spans = np.rint(np.hstack([corners / steps, (corners + maps.side) / steps])).astype(int)
        left, top, right, bottom = spans.clip(0, np.tile(size, 2)).T
        sums = cv2.integral(mask)
        covered = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        for tile in np.flatnonzero(covered < _MIN_TILE_COVERAGE * (right - left) * (bottom - top)):
            mask[top[tile] : bottom[tile], left[tile] : right[tile]] = 1
    return mask.astype(bool)

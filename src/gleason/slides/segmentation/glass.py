"""Estimation of the colour of a slide's glass."""

from dataclasses import dataclass

import cv2
import numpy as np

from gleason.arrays import Float64Array, Mask, Pixels
from gleason.slides.segmentation.colour import (
    MAX_BLACK,
    MIN_WHITE,
    compute_channel_extremes,
    get_sample_slice,
    sample_pixels,
)
from gleason.slides.segmentation.morphology import dilate_mask, erode_mask
from gleason.slides.segmentation.texture import compute_local_range

_MAX_UNIFORM_RANGE = 4
_MAX_CLEAR_CHROMA = 24
_MIN_CLEAR_VALUE = 151
_MIN_TINTED_VALUE = 90
_MAX_STAIN_HUE_STRENGTH = 30
_MIN_CLEAR_FRACTION = 0.15
_BORDER_PIXELS = 6
_BRIGHTNESS_TOLERANCE = 12
_MAX_BRIGHTER_FRACTION = 0.05
_MAX_TISSUE_TRANSMISSION = 0.95


@dataclass(frozen=True)
class Glass:
    """The background of a slide.

    Attributes:
        colour: Red, green and blue of bare glass, from 0 to 255.
        is_tinted: Whether the colour is too strong or dark for clear glass.
    """

    colour: Float64Array
    is_tinted: bool = False

    def balance_white(self, pixels: Pixels) -> Pixels:
        """Return an RGB image scaled so that this glass is white."""
        if (self.colour == 255).all():
            return pixels
        table = np.minimum(np.rint(np.arange(256)[:, None] * (255 / self.colour)), 255)
        return np.asarray(cv2.LUT(pixels, table.astype(np.uint8)[None]), np.uint8)


def estimate_glass(overview: Pixels, textured: Mask) -> Glass:
    """Estimate the colour of the glass.

    Args:
        overview: RGB overview.
        textured: Pixels that have tissue's texture.

    Returns:
        The tint that surrounds the tissue, if there is one. Otherwise the median of the light,
        uniform and nearly grey pixels, or white if there are few of those.
    """
    uniform = compute_local_range(np.ascontiguousarray(overview[..., 1])) <= _MAX_UNIFORM_RANGE
    uniform &= ~textured
    if (tint := _estimate_tint(overview, textured, uniform)) is not None:
        return Glass(tint, is_tinted=True)
    indices = get_sample_slice(uniform.size)
    sample = overview.reshape(-1, 3)[indices]
    darkest, brightest = compute_channel_extremes(*sample.T)
    scanned = (darkest < MIN_WHITE) & (brightest > MAX_BLACK)
    clear = scanned & uniform.ravel()[indices] & (darkest >= _MIN_CLEAR_VALUE)
    clear &= brightest - darkest <= _MAX_CLEAR_CHROMA
    if np.count_nonzero(clear) <= _MIN_CLEAR_FRACTION * np.count_nonzero(scanned):
        return Glass(np.full(3, 255.0))
    return Glass(np.median(sample[clear], axis=0))


def _estimate_tint(overview: Pixels, textured: Mask, uniform: Mask) -> Float64Array | None:
    """Tissue only absorbs light, so glass borders it and is at least as bright in each channel."""
    border = sample_pixels(overview, uniform & dilate_mask(textured, _BORDER_PIXELS))
    if not len(border):
        return None
    colour: Float64Array = np.median(border, axis=0)
    is_clear = np.ptp(colour) <= _MAX_CLEAR_CHROMA and colour.min() >= _MIN_CLEAR_VALUE
    has_stain_colour = min(colour[0], colour[2]) - colour[1] > _MAX_STAIN_HUE_STRENGTH
    if is_clear or has_stain_colour or colour.min() < _MIN_TINTED_VALUE:
        return None
    tissue = sample_pixels(overview, erode_mask(textured, 1))
    if not len(tissue) or np.median(tissue[:, 1]) > _MAX_TISSUE_TRANSMISSION * colour[1]:
        return None
    brighter = (tissue > colour + _BRIGHTNESS_TOLERANCE).any(axis=1)
    return colour if brighter.mean() <= _MAX_BRIGHTER_FRACTION else None

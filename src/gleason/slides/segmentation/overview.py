"""Reading a slide's whole canvas as one low-resolution image."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from gleason.arrays import Mask, Pixels
from gleason.errors import SlideError
from gleason.slides.recovery import read_with_recovery
from gleason.slides.slide import Slide

_OVERVIEW_MPP = 8.0
_MAX_PIXELS = 32_000_000
_BLOCK_SIZE = 256
_MAX_DAMAGED_MM2 = 40


class Overview(NamedTuple):
    """A slide's canvas at about 8 um per pixel.

    Attributes:
        pixels: RGB image.
        downsample: Level-0 pixels per pixel.
        damaged: Pixels that could not be read at any level. They are white.
    """

    pixels: Pixels
    downsample: float
    damaged: Mask


def read_overview(slide: Slide) -> Overview:
    """Read the overview block by block, so that memory does not depend on the pyramid.

    Args:
        slide: Open slide.

    Returns:
        The overview, of at most 32 megapixels.

    Raises:
        SlideError: If more than 40 mm2 is unreadable at every level.
    """
    min_downsample = math.sqrt(math.prod(slide.size) / _MAX_PIXELS)
    downsample = max(1.0, _OVERVIEW_MPP / slide.mpp, min_downsample)
    if slide.get_downsample(downsample) > 0.9 * downsample:  # This level needs no resampling.
        downsample = slide.get_downsample(downsample)
    width, height = (math.ceil(length / downsample) for length in slide.size)
    pixels = np.empty((height, width, 3), np.uint8)
    damaged = np.zeros((height, width), np.bool_)
    damaged_mm2 = 0.0
    for top, left in product(range(0, height, _BLOCK_SIZE), range(0, width, _BLOCK_SIZE)):
        block = np.s_[top : top + _BLOCK_SIZE, left : left + _BLOCK_SIZE]
        row_count, column_count = damaged[block].shape
        pixels[block], damaged[block] = read_with_recovery(
            slide, left * downsample, top * downsample, downsample, (column_count, row_count)
        )
        damaged_mm2 += np.count_nonzero(damaged[block]) * (downsample * slide.mpp / 1000) ** 2
        if damaged_mm2 > _MAX_DAMAGED_MM2:
            raise SlideError(
                f"{slide.name}: over {_MAX_DAMAGED_MM2} mm2 of the image is damaged. "
                "Copy or scan the slide again."
            )
    return Overview(pixels, downsample, damaged)

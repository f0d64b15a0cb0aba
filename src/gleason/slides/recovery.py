"""Reading the undamaged part of a box."""

from contextlib import suppress
from itertools import pairwise, product

import numpy as np

from gleason.arrays import Mask, Pixels
from gleason.errors import SlideError
from gleason.slides.slide import Slide

# The default tile of 128 um is subdivided once.
_MIN_SUBDIVIDED_SIDE_UM = 100


def read_with_recovery(
    slide: Slide, x: float, y: float, downsample: float, size: tuple[int, int]
) -> tuple[Pixels, Mask]:
    """Read a box from a file that may be damaged.

    If the box cannot be decoded at its own level, each finer level is tried. If all fail, the box
    is split into quadrants recursively.

    Args:
        slide: The open slide.
        x: Left edge, in level-0 pixels.
        y: Top edge, in level-0 pixels.
        downsample: Level-0 pixels per pixel of the result.
        size: Width and height of the result.

    Returns:
        The pixels, white where they are unreadable, and the mask of the unreadable pixels.
    """
    width, height = size
    unreadable = np.zeros((height, width), np.bool_)
    for level in range(slide.select_level(downsample), -1, -1):
        with suppress(SlideError):
            pixels = slide.read(x, y, width * downsample, height * downsample, size, level=level)
            return pixels, unreadable
    pixels = np.full((height, width, 3), 255, np.uint8)
    if max(size) * downsample * slide.mpp < _MIN_SUBDIVIDED_SIDE_UM or min(size) < 2:
        return pixels, ~unreadable
    for (top, bottom), (left, right) in product(
        pairwise((0, height // 2, height)), pairwise((0, width // 2, width))
    ):
        quadrant, quadrant_size = np.s_[top:bottom, left:right], (right - left, bottom - top)
        pixels[quadrant], unreadable[quadrant] = read_with_recovery(
            slide, x + left * downsample, y + top * downsample, downsample, quadrant_size
        )
    return pixels, unreadable

"""Detection of tissue's texture on an overview.

Tissue varies in every direction. Glass and ink are uniform, and the edge of a pen stroke, a bubble
or a coverslip varies in one direction only. The eigenvalues of the structure tensor separate these
cases without reference to colour.
"""

from itertools import product

import cv2
import numpy as np

from gleason.arrays import Mask, Pixels

_BLOCK_SIZE = 256
_WINDOW = (5, 5)
_BLOCK_MARGIN = 5
# The minimum gradient, in grey levels per pixel, for each grey level. Pale tissue has little
# contrast, and dense ink is noisier than glass.
_MIN_GRADIENT = np.interp(np.arange(256), (0, 220, 255), (1.45, 0.55, 0.15)).astype(np.float32)
# Aliasing, curvature and JPEG ringing give an edge this much gradient along its length.
_EDGE_CROSSTALK = 0.25
_MAX_UNIFORM_RANGE = 3


def find_texture(pixels: Pixels) -> Mask:
    """Find the pixels whose neighbourhood varies in every direction.

    Args:
        pixels: RGB image. It is processed in blocks, so that memory stays bounded.

    Returns:
        Mask with the image's height and width.
    """
    grey = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.uint8)
    padded = np.pad(grey, _BLOCK_MARGIN, mode="edge")
    textured = np.zeros(grey.shape, np.bool_)
    padded_size, interior = _BLOCK_SIZE + 2 * _BLOCK_MARGIN, slice(_BLOCK_MARGIN, -_BLOCK_MARGIN)
    for top, left in product(*(range(0, length, _BLOCK_SIZE) for length in grey.shape)):
        block = padded[top : top + padded_size, left : left + padded_size]
        if np.ptp(block) > _MAX_UNIFORM_RANGE:
            result = _find_block_texture(block)[interior, interior]
            textured[top : top + _BLOCK_SIZE, left : left + _BLOCK_SIZE] = result
    return textured


def compute_local_range(channel: Pixels) -> Pixels:
    """Return the maximum less the minimum of each 3 x 3 neighbourhood of a channel."""
    kernel = np.ones((3, 3), np.uint8)
    return np.asarray(cv2.morphologyEx(channel, cv2.MORPH_GRADIENT, kernel), np.uint8)


def _find_block_texture(grey: Pixels) -> Mask:
    dx, dy = (cv2.Scharr(grey, cv2.CV_32F, *order, scale=1 / 32) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (cv2.blur(cv2.multiply(*pair), _WINDOW) for pair in ((dx, dx), (dx, dy), (dy, dy)))
    mean, deviation = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
    weakest, strongest = np.sqrt(np.abs(mean - deviation)), np.sqrt(np.abs(mean + deviation))
    threshold = cv2.LUT(cv2.blur(grey, _WINDOW), _MIN_GRADIENT) + _EDGE_CROSSTALK * strongest
    # The majority filter removes the response to corners and to dust.
    return np.asarray(cv2.medianBlur((weakest > threshold).view(np.uint8), 5)).view(np.bool_)

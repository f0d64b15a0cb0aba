"""The fraction of each square that a mask covers."""

import cv2
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float64Array, Mask


def compute_box_coverage(mask: Mask, x: Float64Array, y: Float64Array, side: float) -> Float64Array:
    """Compute the exact coverage of squares, which may cut through pixels or leave the mask.

    Args:
        mask: A two-dimensional boolean array.
        x: Left edges, in the mask's pixels.
        y: Top edges. It broadcasts with `x`, so a row and a column give a grid.
        side: Side of every square, in the mask's pixels.

    Returns:
        Fractions from 0 to 1, in the broadcast shape of `x` and `y`.
    """
    integral = cv2.integral(mask.view(np.uint8))

    def interpolate_integral(x: Float64Array, y: Float64Array) -> Float64Array:
        column, x_fraction = _split_position(x, mask.shape[1])
        row, y_fraction = _split_position(y, mask.shape[0])
        above, below = (
            integral[index, column] * (1 - x_fraction) + integral[index, column + 1] * x_fraction
            for index in (row, row + 1)
        )
        return np.asarray(above * (1 - y_fraction) + below * y_fraction)

    right, bottom = x + side, y + side
    area = interpolate_integral(right, bottom) - interpolate_integral(x, bottom)
    area -= interpolate_integral(right, y) - interpolate_integral(x, y)
    # Rounding removes floating-point error, so that an empty square gives exactly 0.
    return np.asarray(np.clip(area.round(4) / side**2, 0, 1))


def _split_position(position: Float64Array, length: int) -> tuple[NDArray[np.intp], Float64Array]:
    """Return the pixel index and the fraction within that pixel, clipped to `length`."""
    position = np.clip(position, 0, length)
    index = np.minimum(position.astype(np.intp), length - 1)
    return index, position - index

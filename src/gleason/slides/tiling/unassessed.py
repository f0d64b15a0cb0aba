"""Boxes around tissue that could not be assessed.

Regions are an int32 array of shape (M, 5). A row holds x, y, width and height in level-0 pixels,
and an `UnassessedCause`. Boxes with different causes may overlap.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Int64Array, Mask

UnassessedRegions = NDArray[np.int32]


class UnassessedCause(IntEnum):
    """Why tissue was not assessed. The values are stored in feature files."""

    UNREADABLE = 1
    INK = 2
    BLUR = 3


def build_tile_regions(
    coords: Int64Array, side: float, cause: UnassessedCause
) -> UnassessedRegions:
    """Build one region per tile.

    Args:
        coords: (N, 2) top-left x and y of the tiles, in level-0 pixels.
        side: Side of a tile, in level-0 pixels.
        cause: Cause of every region.

    Returns:
        Regions of shape (N, 5).
    """
    size_and_cause = np.tile([round(side), round(side), cause], (len(coords), 1))
    return np.hstack([coords, size_and_cause]).astype(np.int32)


def build_mask_regions(
    mask: Mask, downsample: float, cause: UnassessedCause, *, cell_size: int
) -> UnassessedRegions:
    """Cover a mask with horizontal runs of square cells.

    Args:
        mask: Mask of the slide's canvas.
        downsample: Level-0 pixels per mask pixel.
        cause: Cause of every region.
        cell_size: Side of a cell, in mask pixels. A cell that holds any masked pixel is covered.

    Returns:
        Regions of shape (M, 5) that do not overlap.
    """
    if not mask.any():
        return np.zeros((0, 5), np.int32)
    cells = mask
    for axis, length in enumerate(mask.shape):
        cells = np.logical_or.reduceat(cells, np.arange(0, length, cell_size), axis=axis)
    rows, boundaries = np.nonzero(np.diff(cells, axis=1, prepend=False, append=False))
    corners = np.stack([boundaries[::2], rows[::2], boundaries[1::2], rows[::2] + 1])
    left, top, right, bottom = np.rint(corners * cell_size * downsample)
    columns = [left, top, right - left, bottom - top, np.full_like(left, cause)]
    return np.stack(columns, axis=1).astype(np.int32)

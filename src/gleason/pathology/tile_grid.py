"""Tile positions as a raster, and the connected components of tiles."""

import cv2
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float64Array

Indices = NDArray[np.intp]


def compute_raster_indices(cells: Float64Array, max_step: int = 2) -> Indices:
    """Round positions to raster indices, so that the raster's size follows the number of tiles.

    Args:
        cells: (N, 2) x and y, in raster cells.
        max_step: The distance to which longer empty stretches along an axis are shortened.

    Returns:
        (2, N) columns and rows.
    """
    indices = []
    for positions in np.floor(cells - cells.min(0) + 0.5).T:
        values, inverse = np.unique(positions, return_inverse=True)
        offsets = np.append(0, np.minimum(np.diff(values), max_step).cumsum())
        indices.append(offsets.astype(np.intp)[inverse])
    return np.array(indices)


def find_connected_components(cells: Float64Array) -> list[Indices]:
    """Group tiles that touch by a side or a corner.

    Args:
        cells: (N, 2) x and y, in units of the distance between adjacent tiles.

    Returns:
        The tile indices of each component.
    """
    if not len(cells):
        return []
    columns, rows = compute_raster_indices(cells)
    raster = np.zeros((rows.max() + 1, columns.max() + 1), np.uint8)
    raster[rows, columns] = 1
    labels = cv2.connectedComponents(raster, connectivity=8)[1][rows, columns]
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)

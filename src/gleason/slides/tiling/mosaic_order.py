"""The order of tiles in a mosaic."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Pixels


def argsort_by_darkness(tiles: Iterable[Pixels]) -> NDArray[np.intp]:
    """Sort tiles by their integer pixel sum.

    Args:
        tiles: RGB tiles of one size.

    Returns:
        Tile indices, darkest first. The sort is stable.
    """
    return np.argsort([tile.sum(dtype=np.int64) for tile in tiles], kind="stable")

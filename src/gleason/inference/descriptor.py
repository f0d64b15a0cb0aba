"""The summary of a slide that the out-of-distribution tests read."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float32Array, Pixels

MAX_SAMPLED_TILES = 64
MIN_GLASS_INTENSITY = 220
MIN_TISSUE_FRACTION = 0.5


class SlideDescriptor(NamedTuple):
    """The (D,) `mean` and `variance` over a slide's tiles, and a (K, D) sample of its `tiles`.

    The sample is empty for pixels, and where a large cohort does not keep it.
    """

    mean: Float32Array
    variance: Float32Array
    tiles: Float32Array

    def limit_tiles(self, max_count: int) -> "SlideDescriptor":
        """Return a copy with at most `max_count` evenly spaced tiles."""
        indices = np.linspace(0, len(self.tiles) - 1, min(max_count, len(self.tiles)))
        return self._replace(tiles=self.tiles[indices.astype(int)])


def compute_descriptor(values: NDArray[Any], tissue: Float32Array | None = None) -> SlideDescriptor:
    """Summarise a slide.

    Args:
        values: (N, D) features, or (N, H, W, 3) pixels, whose colour and texture are used.
        tissue: (N,) tissue fractions. Tiles that are mostly glass are left out of the sample.
    """
    sample = _sample_rows(values)
    if values.ndim == 2:
        indices = np.arange(len(values))
        if tissue is not None and (tissue > MIN_TISSUE_FRACTION).any():
            indices = indices[tissue > MIN_TISSUE_FRACTION]
        mean = values.mean(0, dtype=np.float64).astype(np.float32)
        return SlideDescriptor(mean, sample.var(0), values[_sample_rows(indices)])
    weights = np.array([(tile.min(-1) < MIN_GLASS_INTENSITY).mean() for tile in sample]) + 1e-6
    statistics = np.array([_compute_pixel_statistics(tile) for tile in sample])
    mean = np.average(statistics, 0, weights=weights).astype(np.float32)
    variance = np.average((statistics - mean) ** 2, 0, weights=weights).astype(np.float32)
    return SlideDescriptor(mean, variance, statistics[:0])


def _sample_rows(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: math.ceil(len(values) / MAX_SAMPLED_TILES)]


def _compute_pixel_statistics(tile: Pixels) -> Float32Array:
    """Quantiles, and contrast at four distances, of brightness and two opponent colours."""
    red, green, blue = np.moveaxis(tile.astype(np.float32), -1, 0)
    planes = np.stack([(red + green + blue) / 3, red - green, blue - (red + green) / 2])
    is_tissue = tile.min(-1) < MIN_GLASS_INTENSITY
    quantiles = np.quantile(planes[:, is_tissue | ~is_tissue.any()], [0.1, 0.5, 0.9], axis=1)
    contrast = [
        np.abs(planes - np.roll(planes, step, (1, 2))).mean((1, 2)) for step in (1, 2, 4, 8)
    ]
    # Relative to the finest contrast, so that the tile's fraction of glass cancels.
    texture = 50 * np.log((np.array(contrast[1:]) + 0.1) / (contrast[0] + 0.1))
    return np.concatenate([quantiles.ravel(), texture.ravel()], dtype=np.float32)

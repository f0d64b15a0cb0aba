"""Matching of a slide's optical density to a reference, with one gain per colour channel.

The fit reads only the overview, and its result is a lookup table, so no tile can make it fail.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from gleason.arrays import Float64Array, Pixels
from gleason.slides.segmentation.colour import compute_optical_density, sample_pixels
from gleason.slides.segmentation.tissue import Tissue

# A change to any of these constants changes the features: give `STAIN_NORMALISATION` in
# features/fingerprint.py a new version.
REFERENCE_DENSITY = (0.33, 0.80, 0.40)
MAX_GAIN = 4.0
# Paler pixels are partly lumen or glass, and darker ones may be folds or pigment.
_DENSITY_QUANTILES = (0.4, 0.95)


@dataclass(frozen=True)
class StainNormaliser:
    """The colour correction of one slide.

    Attributes:
        lookup_table: (1, 256, 3), the output for each input value and channel.
    """

    lookup_table: Pixels

    @classmethod
    def from_tissue(cls, tissue: Tissue) -> Self:
        """Fit the correction for the tiles that `scan_tiles` reads from the slide of `tissue`."""
        glass = tissue.glass
        pixels = sample_pixels(tissue.overview, tissue.mask)
        gains = fit_density_gains(glass.balance_white(pixels[None]) if len(pixels) else pixels)
        # `scan_tiles` has already made a tinted glass white.
        white = np.full(3, 255.0) if glass.is_tinted else glass.colour
        transmission = np.minimum(np.arange(256)[:, None] / white, 1)
        return cls(np.rint(255 * transmission**gains).astype(np.uint8)[None])

    def normalise_tile(self, tile: Pixels) -> Pixels:
        """Return a copy of the (H, W, 3) `tile` with white glass and the reference's density."""
        return np.asarray(cv2.LUT(tile, self.lookup_table), np.uint8)


def fit_density_gains(pixels: Pixels) -> Float64Array:
    """Return the factor by which each channel's optical density reaches `REFERENCE_DENSITY`.

    Args:
        pixels: RGB tissue pixels of shape (..., 3), scaled so that glass is white.

    Returns:
        Three gains between `1 / MAX_GAIN` and `MAX_GAIN`. They are 1 if every pixel is white.
    """
    density = compute_optical_density(pixels.reshape(-1, 3))
    density = density[density.any(axis=1)]  # Damaged areas of the overview are white.
    if not len(density):
        return np.ones(3)
    total = density.sum(axis=1)
    low, high = np.quantile(total, _DENSITY_QUANTILES, method="nearest")
    mean = density[(total >= low) & (total <= high)].mean(axis=0)
    reference = np.array(REFERENCE_DENSITY)
    return np.asarray(reference / np.clip(mean, reference / MAX_GAIN, reference * MAX_GAIN))

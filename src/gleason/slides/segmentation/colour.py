"""Colour channels of an overview, relative to the colour of the glass."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from gleason.arrays import Float64Array, Mask, Pixels
from gleason.slides.segmentation.texture import compute_local_range

# Scanners pad with pure white or pure black.
MIN_WHITE = 253
MAX_BLACK = 12

_MAX_SAMPLE_SIZE = 250_000
_MAX_DARK = 80
_OPTICAL_DENSITY = -np.log(np.maximum(np.arange(256), 1) / 255)


@dataclass(frozen=True)
class ColourChannels:
    """An overview's channels, scaled so that the glass is white.

    Attributes:
        red: Red channel.
        green: Green channel.
        blue: Blue channel.
        darkest: Each pixel's minimum channel.
        brightest: Each pixel's maximum channel.
        chroma: `brightest` less `darkest`.
        local_range: Range of `green` in each 3 x 3 neighbourhood.
    """

    red: Pixels
    green: Pixels
    blue: Pixels
    darkest: Pixels
    brightest: Pixels
    chroma: Pixels
    local_range: Pixels

    @classmethod
    def from_pixels(cls, balanced: Pixels) -> Self:
        """Return the channels of an RGB image whose glass is white."""
        red, green, blue = (np.asarray(channel, np.uint8) for channel in cv2.split(balanced))
        darkest, brightest = compute_channel_extremes(red, green, blue)
        return cls(
            red=red,
            green=green,
            blue=blue,
            darkest=darkest,
            brightest=brightest,
            chroma=brightest - darkest,
            local_range=compute_local_range(green),
        )

    @property
    def stained(self) -> Mask:
        """Pixels that are clearly coloured, or faintly so with a stain's hue and local contrast."""
        faint = (self.chroma >= 7) & (self.local_range >= 8) & (self.blue >= self.green)
        return (self.chroma >= 20) | faint

    @property
    def pink_or_purple(self) -> Mask:
        """Pixels that absorb green more than red or blue, as haematoxylin and eosin both do."""
        return subtract_clipped(np.minimum(self.red, self.blue), self.green) > self.chroma // 10


def subtract_clipped(channel: Pixels, other: Pixels) -> Pixels:
    """Return `channel - other`, with 0 in place of negative values."""
    return np.asarray(cv2.subtract(channel, other), np.uint8)


def compute_channel_extremes(red: Pixels, green: Pixels, blue: Pixels) -> tuple[Pixels, Pixels]:
    """Return each pixel's minimum and maximum channel, faster than a reduction over an axis."""
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def compute_optical_density(balanced: Pixels) -> Float64Array:
    """Return the natural-log optical density of each value, relative to white."""
    return np.asarray(_OPTICAL_DENSITY[balanced])


def get_sample_slice(pixel_count: int) -> slice:
    """Return a slice that takes a bounded, evenly spaced sample from flattened pixels."""
    return slice(None, None, pixel_count // _MAX_SAMPLE_SIZE | 1)


def sample_pixels(pixels: Pixels, mask: Mask) -> Pixels:
    """Return a bounded sample of shape (N, 3) of the RGB `pixels` within `mask`."""
    sample = get_sample_slice(int(np.count_nonzero(mask)))
    return np.asarray(pixels.reshape(-1, 3)[sample][mask.ravel()[sample]])


def is_brightfield(pixels: Pixels) -> bool:
    """Test whether an image is a colour brightfield scan.

    Fluorescence and label masks are mostly dark, or have no colour. Unscanned glass can be black
    too, but then the scanned part is light.

    Args:
        pixels: (N, 3) RGB pixels of the scanned areas.

    Returns:
        False for fluorescence, a label mask or a greyscale image.
    """
    darkest, brightest = compute_channel_extremes(*pixels[get_sample_slice(len(pixels))].T)
    if (darkest == brightest).all() and np.ptp(darkest) > 64:
        return False
    dark = darkest <= _MAX_DARK
    light_count = np.count_nonzero(~dark & (darkest < MIN_WHITE))
    fluorescent_count = np.count_nonzero(dark & (brightest > MAX_BLACK))
    return bool(dark.mean() < 0.5 or light_count > fluorescent_count / 4)

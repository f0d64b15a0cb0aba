"""YCbCr samples in files that declare RGB."""

import cv2
import numpy as np

from gleason.arrays import Pixels

_NEUTRAL_CHROMA = 128
_MAX_CHROMA = 42
_MIN_LUMA = 160


def is_ycbcr(samples: Pixels) -> bool:
    """Return whether (..., 3) samples of a brightfield image are YCbCr rather than RGB.

    The last two components of the brightest pixels, glass or eosin, are near 128 in YCbCr. In
    RGB at least the blue component is much higher.
    """
    pixels = samples.reshape(-1, 3).astype(np.int16)
    brightest = pixels[pixels[:, 0] >= np.quantile(pixels[:, 0], 0.95)]
    luma, *chroma = np.median(brightest, axis=0)
    is_neutral = np.abs(np.subtract(chroma, _NEUTRAL_CHROMA)).max() < _MAX_CHROMA
    return bool(luma >= _MIN_LUMA and is_neutral)


def convert_ycbcr_to_rgb(samples: Pixels) -> Pixels:
    """Convert (height, width, 3) full-range YCbCr samples, as JPEG defines them."""
    return np.asarray(cv2.cvtColor(samples[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB), np.uint8)

"""Random changes of a tile that imitate another laboratory and scanner."""

import cv2
import numpy as np

from gleason.arrays import Float32Array, Pixels
from gleason.jpeg import decode_jpeg, encode_jpeg
from gleason.slides.stain_transform import build_stain_transform

STAIN_STRENGTH = 0.25
MAX_SCALE_ERROR = 0.15
BLUR_SIGMA_RANGE = (0.1, 1.0)
MAX_SHARPENING = 1.0
JPEG_QUALITY_RANGE = (50, 95)
# Sigmas are in pixels of a tile of this width.
_REFERENCE_SIZE = 224
_LOG_INTENSITY = np.log((np.arange(256, dtype=np.float32) + 1) / 256)


def augment_tile(tile: Pixels, rng: np.random.Generator) -> Pixels:
    """Change a tile's stain, scale, sharpness, orientation and JPEG quality.

    Args:
        tile: (S, S, 3) RGB pixels. They are not modified.
        rng: The source of every random choice.

    Returns:
        A tile of the same shape, with the same centre.
    """
    transform = build_stain_transform(STAIN_STRENGTH, rng.random((4, 3), np.float32))
    tile = transform_stain(tile, transform)
    tile = scale_field_of_view(tile, rng.uniform(1 - MAX_SCALE_ERROR, 1 + MAX_SCALE_ERROR))
    tile = _change_sharpness(tile, rng)
    tile = _apply_random_dihedral(tile, rng)
    quality = int(rng.integers(*JPEG_QUALITY_RANGE, endpoint=True))
    return decode_jpeg(encode_jpeg(tile, quality=quality))


def transform_stain(tile: Pixels, transform: Float32Array) -> Pixels:
    """Return `tile` after a `transform` from `build_stain_transform`."""
    affine = np.vstack([transform[:3], -transform[3]]).T
    intensity = cv2.exp(cv2.transform(cv2.LUT(tile, _LOG_INTENSITY), affine))
    return np.asarray(cv2.convertScaleAbs(intensity, alpha=256, beta=-1), np.uint8)


def scale_field_of_view(tile: Pixels, factor: float) -> Pixels:
    """Return `tile` with `factor` times the field of view. The added margin is a reflection."""
    size = len(tile)
    margin = round(size * (factor - 1) / 2)
    if margin > 0:
        source = cv2.copyMakeBorder(tile, margin, margin, margin, margin, cv2.BORDER_REFLECT)
    else:
        source = tile[-margin : size + margin, -margin : size + margin]
    return np.asarray(cv2.resize(source, (size, size), interpolation=cv2.INTER_CUBIC), np.uint8)


def _change_sharpness(tile: Pixels, rng: np.random.Generator) -> Pixels:
    """Apply a Gaussian blur or an unsharp mask, with equal probability."""
    unit = len(tile) / _REFERENCE_SIZE
    if rng.random() < 0.5:
        changed = cv2.GaussianBlur(tile, (0, 0), unit * rng.uniform(*BLUR_SIGMA_RANGE))
    else:
        amount = rng.uniform(0, MAX_SHARPENING)
        changed = cv2.addWeighted(
            tile, 1 + amount, cv2.GaussianBlur(tile, (0, 0), unit), -amount, 0
        )
    return np.asarray(changed, np.uint8)


def _apply_random_dihedral(tile: Pixels, rng: np.random.Generator) -> Pixels:
    transpose, *flips = rng.random(3) < 0.5
    image = cv2.transpose(tile) if transpose else tile
    for axis in np.flatnonzero(flips).tolist():
        image = cv2.flip(image, axis)
    return np.asarray(image, np.uint8)

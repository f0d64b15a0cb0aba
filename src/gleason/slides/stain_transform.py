"""The model of a change of stain and scanner, which augments both mosaics and features."""

import numpy as np

from gleason.arrays import Float32Array

# Haematoxylin, eosin and DAB: Ruifrok and Johnston's optical densities in R, G and B.
STAIN_VECTORS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_UNMIXING_MATRIX = np.linalg.inv(STAIN_VECTORS)


def build_stain_transform(strength: float, draws: Float32Array) -> Float32Array:
    """Build an affine map of optical density.

    Args:
        strength: The largest relative change of each stain's amount and of the saturation. Each
            channel's contrast and brightness change by up to a half and a quarter of it.
        draws: (4, 3) random numbers, uniform in [0, 1).

    Returns:
        (4, 3). A pixel's density `d` becomes `d @ transform[:3] + transform[3]`.
    """
    amounts, contrast, brightness, (saturation, _, _) = strength * (2 * draws - 1)
    restained = _UNMIXING_MATRIX * (1 + amounts) @ STAIN_VECTORS
    saturated = restained + saturation * (restained - restained.mean(1, keepdims=True))
    return np.vstack([saturated * (1 + contrast / 2), brightness / 4]).astype(np.float32)

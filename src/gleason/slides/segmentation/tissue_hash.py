"""A perceptual hash of a slide's tissue, for the detection of near-duplicate slides."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Pixels
from gleason.slides.segmentation.morphology import remove_small_objects

ImageArray = NDArray[Any]

HASH_WIDTH, HASH_HEIGHT = 96, 32

_MAX_WORKING_SIZE = 768
# The hash covers this many standard deviations of the tissue's position on each side of its mean.
_FRAME_RADIUS = 2.1
_MIN_RELATIVE_FRAGMENT_AREA = 0.05
_MIN_VARIANCE_RATIO = 1.2
_LEVELS_PER_STANDARD_DEVIATION = 32


def compute_tissue_hash(overview_rgb: Pixels, mask: ImageArray) -> bytes:
    """Hash the darkness of the tissue in a frame aligned with its principal axes.

    Args:
        overview_rgb: RGB overview of the slide.
        mask: Tissue mask with the overview's height and width.

    Returns:
        An int8 image of `HASH_HEIGHT` by `HASH_WIDTH`, as bytes. Empty if the tissue is too small
        or too uniform.
    """
    zoom = min(1, _MAX_WORKING_SIZE / max(mask.shape))
    size = [max(1, round(length * zoom)) for length in mask.shape[::-1]]
    grey = resize_by_area(cv2.cvtColor(overview_rgb, cv2.COLOR_RGB2GRAY), size).astype(np.float32)
    tissue = resize_by_area((mask > 0) * np.uint8(255), size) > 127
    _, _, statistics, _ = cv2.connectedComponentsWithStats(tissue.view(np.uint8))
    min_area = _MIN_RELATIVE_FRAGMENT_AREA * statistics[1:, cv2.CC_STAT_AREA].max(initial=0)
    tissue = remove_small_objects(tissue, min_area, connectivity=8)
    if tissue.sum() < HASH_WIDTH:
        return b""
    transform = _compute_principal_transform(tissue)
    # The tissue's edge is pale on any slide.
    interior = cv2.erode(tissue.astype(np.float32), np.ones((3, 3)))
    coverage, grey_sum = (_warp_to_hash(image, transform) for image in (interior, interior * grey))
    covered = coverage > 0.25
    values = grey_sum[covered] / coverage[covered]
    if len(values) < HASH_WIDTH or values.std() < 0.5:
        return b""
    hash_image = np.zeros((HASH_HEIGHT, HASH_WIDTH), np.int8)
    darkness = _LEVELS_PER_STANDARD_DEVIATION * (values.mean() - values) / values.std()
    hash_image[covered] = np.clip(darkness, -127, 127)
    return hash_image.tobytes()


def resize_by_area(image: ImageArray, size: Sequence[int]) -> ImageArray:
    """Return `image` resized to `size` (width, height) by area averaging."""
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def warp_image(image: ImageArray, to_source: ImageArray, size: tuple[int, int]) -> ImageArray:
    """Return an image of `size` (width, height) sampled through the 2 x 3 map `to_source`."""
    return cv2.warpAffine(image, to_source, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def _compute_principal_transform(tissue: ImageArray) -> ImageArray:
    """Return the affine map from the square [-1, 1] x [-1, 1] to the tissue, long axis first."""
    points = np.argwhere(tissue)[:, ::-1]
    variances, axes = np.linalg.eigh(np.cov(points.T) + np.eye(2))
    if variances[1] < _MIN_VARIANCE_RATIO * variances[0]:  # Round tissue has no stable axis.
        axes = np.eye(2)
    return np.column_stack([(axes * _FRAME_RADIUS * np.sqrt(variances))[:, ::-1], points.mean(0)])


def _warp_to_hash(image: ImageArray, transform: ImageArray) -> ImageArray:
    width, height = 4 * HASH_WIDTH, 4 * HASH_HEIGHT
    to_square = np.array([[2 / (width - 1), 0, -1], [0, 2 / (height - 1), -1], [0, 0, 1]])
    warped = warp_image(image, transform @ to_square, (width, height))
    return resize_by_area(warped, (HASH_WIDTH, HASH_HEIGHT))

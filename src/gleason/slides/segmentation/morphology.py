"""Binary morphology with square structuring elements. Lengths and areas are in mask pixels."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Mask

Window = tuple[slice, slice]


def dilate_mask(mask: Mask, radius: float) -> Mask:
    """Return `mask` dilated by `radius`."""
    return np.asarray(cv2.dilate(mask.view(np.uint8), _build_kernel(radius))).view(np.bool_)


def erode_mask(mask: Mask, radius: float) -> Mask:
    """Return `mask` eroded by `radius`. The image border does not erode it."""
    return np.asarray(cv2.erode(mask.view(np.uint8), _build_kernel(radius))).view(np.bool_)


def open_mask(mask: Mask, radius: float) -> Mask:
    """Return `mask` without the parts that are narrower than twice `radius`."""
    return dilate_mask(erode_mask(mask, radius), radius)


def close_mask(mask: Mask, radius: float) -> Mask:
    """Return `mask` with the gaps that are narrower than twice `radius` filled."""
    padding = round(radius) + 1
    closed = erode_mask(dilate_mask(np.pad(mask, padding), radius), radius)
    return closed[padding:-padding, padding:-padding]


def remove_small_objects(mask: Mask, min_area: float, *, connectivity: int = 4) -> Mask:
    """Return the components of `mask`, 4- or 8-connected, with at least `min_area` pixels."""
    _, labels = _label_components(mask, connectivity)
    foreground_labels = labels[mask]
    result = np.zeros_like(mask)
    result[mask] = (np.bincount(foreground_labels) >= min_area)[foreground_labels]
    return result


def select_seeded_components(seeds: Mask, mask: Mask) -> Mask:
    """Return the 8-connected components of `mask` that contain a pixel of `seeds`."""
    label_count, labels = _label_components(mask, connectivity=8)
    is_seeded = np.zeros(label_count, np.bool_)
    is_seeded[labels[seeds]] = True
    return np.asarray(mask & is_seeded[labels])


def iterate_components(mask: Mask, margin: int) -> Iterator[tuple[Window, Mask]]:
    """Iterate over the 8-connected components of a mask.

    Args:
        mask: Mask to label.
        margin: Pixels to add on each side of a component's bounding box.

    Yields:
        The enlarged bounding box, clipped to the image, and the component's mask within it.
    """
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label, (left, top, width, height, _) in enumerate(boxes[1:].tolist(), start=1):
        rows = slice(max(0, top - margin), top + height + margin)
        columns = slice(max(0, left - margin), left + width + margin)
        yield (rows, columns), labels[rows, columns] == label


def _label_components(mask: Mask, connectivity: int) -> tuple[int, NDArray[np.int32]]:
    label_count, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)
    return label_count, np.asarray(labels, np.int32)


def _build_kernel(radius: float) -> cv2.typing.MatLike:
    return np.ones((2 * round(radius) + 1,) * 2, np.uint8)

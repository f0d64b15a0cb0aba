"""Boxes on a slide's canvas, and polygons painted into images of them."""

from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from gleason.arrays import Float64Array
from gleason.results import TileMaps

FIXED_POINT_BITS = 4

_CLIP_MARGIN_PIXELS = 8


class Box(NamedTuple):
    """A rectangle in level-0 pixels."""

    x: float
    y: float
    width: float
    height: float


def get_tile_bounds(maps: TileMaps) -> Box:
    """Return the bounding box of the tiles of `maps`, which has at least one tile."""
    corner = maps.coords.min(0)
    return Box(*corner.tolist(), *(maps.coords.max(0) + maps.side - corner).tolist())


def get_tissue_corners(maps: TileMaps) -> Float64Array:
    """Return the (M, 2) corners of every tile and every unassessed region of `maps`."""
    boxes = np.column_stack([maps.coords, np.full(maps.coords.shape, float(maps.side))])
    if maps.unassessed_regions is not None:
        boxes = np.vstack([boxes, maps.unassessed_regions[:, :4]])
    unit_square = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    return np.asarray(boxes[:, None, :2] + boxes[:, None, 2:] * unit_square).reshape(-1, 2)


def get_tissue_bounds(maps: TileMaps) -> Box:
    """Return the bounding box of the tiles and the unassessed regions of `maps`."""
    corners = get_tissue_corners(maps)
    return Box(*corners.min(0).tolist(), *np.ptp(corners, axis=0).tolist())


def convert_to_fixed_point(points: Float64Array) -> NDArray[np.int32]:
    """Convert image coordinates to those of OpenCV's drawing functions with `FIXED_POINT_BITS`."""
    # OpenCV puts integers at the centres of pixels; image coordinates put them at the corners.
    return np.asarray(np.rint((points - 0.5) * 2**FIXED_POINT_BITS), np.int32)


def project_rings(
    geometry: shapely.Geometry, box: Box, size: tuple[int, int]
) -> list[NDArray[np.int32]]:
    """Project the rings of polygons into an image.

    Args:
        geometry: Polygons in level-0 pixels.
        box: The part of the canvas that the image shows.
        size: The width and height of the image.

    Returns:
        The fixed-point vertices of each ring, clipped just outside the image.
    """
    corner, extent = np.array(box[:2]), np.array(box[2:])
    step = extent / size
    margin = _CLIP_MARGIN_PIXELS * step
    clipped = shapely.clip_by_rect(geometry, *(corner - margin), *(corner + extent + margin))
    rings = shapely.get_rings(shapely.get_parts(clipped))
    points, ring_indices = shapely.get_coordinates(rings, return_index=True)
    if not len(points):
        return []
    vertices = convert_to_fixed_point((points - corner) / step)
    return np.split(vertices, np.flatnonzero(np.diff(ring_indices)) + 1)


def fill_rings(image: NDArray[np.uint8], rings: list[NDArray[np.int32]], value: int) -> None:
    """Set the pixels of `image` inside `rings` to `value`, by the even-odd rule."""
    if rings:
        cv2.fillPoly(image, rings, (value,), shift=FIXED_POINT_BITS)


def keep_polygons(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Return the polygons of `geometry`, without the lines and points that clipping leaves."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > 0]))

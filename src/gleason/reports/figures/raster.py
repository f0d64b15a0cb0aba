"""Tiles as a raster, from which smooth outlines and gradients are derived."""

import math
from functools import cached_property, reduce
from typing import Any

import contourpy
import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from gleason.arrays import Float32Array, Float64Array, Mask
from gleason.reports.figures.geometry import Box, get_tile_bounds, keep_polygons
from gleason.results import TileMaps

_PIXELS_PER_TILE = 8
_MIN_PIXELS_PER_CELL = 4
_MAX_PIXELS = 4_000_000
_MAX_SIDE = 16_000
_PADDING = 2
# At this fraction of a cell, a lone cell keeps 76% of the weight at its own centre.
_SIGMA = 0.33
_EDGE_SIGMA_PIXELS = 0.8
_SLIVER_FRACTION = 0.3
_SLIVER_WEIGHT = 3
_SIMPLIFY_PIXELS = 0.1
_EPSILON = 1e-5


class CellRaster:
    """A raster in which each pixel refers to the cell of the tile that covers it.

    Args:
        maps: The tiles, which need not lie on a grid and may overlap.
        cell_shape: The rows and columns of cells in one tile.

    Attributes:
        box: The part of the canvas that the raster covers.
    """

    def __init__(self, maps: TileMaps, cell_shape: tuple[int, int]) -> None:
        self._maps, self._cell_shape = maps, cell_shape
        bounds, mask = get_tile_bounds(maps), maps.tissue_mask
        cell_side = maps.side / max(cell_shape)
        self._stride = _estimate_stride(maps)
        step = max(
            min(
                self._stride / _PIXELS_PER_TILE,
                cell_side / _MIN_PIXELS_PER_CELL,
                math.inf if mask is None else bounds.width / mask.shape[1],
            ),
            math.sqrt(bounds.width * bounds.height / _MAX_PIXELS),
            max(bounds[2:]) / _MAX_SIDE,
        )
        extent = np.array(bounds[2:])
        self._inner_size = np.maximum(np.rint(extent / step), 1).astype(int)
        self._steps = extent / self._inner_size
        self._corner = np.array(bounds[:2]) - _PADDING * self._steps
        self._sigma = _SIGMA * min(cell_side, self._stride) / step
        self.box = Box(*self._corner.tolist(), *(extent + 2 * _PADDING * self._steps).tolist())

    @cached_property
    def tissue_outline(self) -> shapely.MultiPolygon:
        """The tissue within the tiles or, without a tissue mask, their rounded footprint."""
        return self._trace_contours(self._tissue_field, (0, 0))

    def trace_classes(self, classes: NDArray[Any]) -> dict[int, shapely.MultiPolygon]:
        """Outline each class smoothly, clipped to the tissue.

        Args:
            classes: (N, h, w) class of each cell; 0 is the background.

        Returns:
            The outline in level-0 pixels of each class that occurs, except the background.
        """
        classes = classes.ravel().astype(np.uint8)
        if not classes.any():
            return {}
        labels = np.append(classes, np.uint8(0))[self._cell_indices]
        x, y, width, height = cv2.boundingRect(labels)
        margin = math.ceil(4 * self._sigma) + 1
        left, top = max(x - margin, 0), max(y - margin, 0)
        window = np.s_[top : y + height + margin, left : x + width + margin]
        # Smoothing would erase a cell whose only tissue lies in a corner, so it weighs more.
        is_sliver = (classes > 0) & (self._compute_cell_coverage() < _SLIVER_FRACTION)
        cell_weights = np.append(np.where(is_sliver, _SLIVER_WEIGHT, 1), 0).astype(np.float32)
        labels, weights = labels[window], cell_weights[self._cell_indices[window]]
        scores = {
            label: self._blur(weights * (labels == label))
            for label in np.unique(classes[classes > 0]).tolist()
        }
        foreground = sum(scores.values()) - self._blur(weights * (labels == 0))
        foreground = np.minimum(foreground, self._tissue_field[window])
        outlines = {}
        for label, score in scores.items():
            leads = (score - other for other in scores.values() if other is not score)
            field = reduce(np.minimum, leads, foreground)
            outlines[label] = self._trace_contours(field, (left, top))
        return outlines

    def interpolate(self, values: NDArray[Any]) -> Float32Array:
        """Smooth the (N, h, w) `values` of the cells over the raster, ignoring NaN."""
        is_scored = np.append(np.isfinite(values.ravel()), False)
        cell_values = np.where(is_scored, np.append(values.ravel(), 0), 0).astype(np.float32)
        weights = self._blur(is_scored.astype(np.float32)[self._cell_indices])
        sums = self._blur(cell_values[self._cell_indices])
        return np.asarray(sums / np.maximum(weights, _EPSILON), np.float32)

    @cached_property
    def _cell_indices(self) -> NDArray[np.intp]:
        """(H, W) flat index of each pixel's cell, or -1 outside the tiles."""
        maps, (row_count, column_count) = self._maps, self._cell_shape
        indices = np.full((self._inner_size + 2 * _PADDING)[::-1], -1, np.intp)
        corners, side = (maps.coords - self._corner) / self._steps, maps.side / self._steps
        # Where tiles overlap, a second pass gives each the square of one stride at its centre.
        insets = [0.0] if self._stride == maps.side else [0.0, (1 - self._stride / maps.side) / 2]
        for inset in insets:
            starts = np.rint(corners + inset * side).astype(int)
            stops = np.maximum(np.rint(corners + (1 - inset) * side + 0.1).astype(int), starts + 1)
            for tile, (left, top, right, bottom) in enumerate(np.hstack([starts, stops]).tolist()):
                if row_count * column_count == 1:
                    indices[top:bottom, left:right] = tile
                    continue
                rows = _locate_cells(top, bottom, corners[tile, 1], side[1], row_count)
                columns = _locate_cells(left, right, corners[tile, 0], side[0], column_count)
                cells = (tile * row_count + rows[:, None]) * column_count + columns
                indices[top:bottom, left:right] = cells
        return indices

    @cached_property
    def _is_tissue(self) -> Mask:
        footprint, mask = self._cell_indices >= 0, self._maps.tissue_mask
        if mask is None:
            return footprint
        size = tuple(self._inner_size.tolist())
        resized = cv2.resize(mask.astype(np.uint8) * np.uint8(255), size)
        return np.asarray(footprint & np.pad(resized > 127, _PADDING))

    @cached_property
    def _tissue_field(self) -> Float32Array:
        """Positive on tissue, and zero at its edge."""
        sigma = self._sigma if self._maps.tissue_mask is None else _EDGE_SIGMA_PIXELS
        return self._blur(self._is_tissue.astype(np.float32), sigma) - np.float32(0.5)

    def _compute_cell_coverage(self) -> Float64Array:
        cell_count = len(self._maps.coords) * math.prod(self._cell_shape)
        tissue_pixels = np.bincount(self._cell_indices[self._is_tissue], minlength=cell_count)
        return np.asarray(tissue_pixels / (self._sigma / _SIGMA) ** 2)

    def _blur(self, image: NDArray[Any], sigma: float | None = None) -> Float32Array:
        sigma = sigma or self._sigma
        kernel_size = (2 * math.ceil(2.5 * sigma) + 1,) * 2
        blurred = cv2.GaussianBlur(image, kernel_size, sigma, borderType=cv2.BORDER_CONSTANT)
        return np.asarray(blurred, np.float32)

    def _trace_contours(self, field: NDArray[Any], offset: tuple[int, int]) -> shapely.MultiPolygon:
        """Return the polygons in which `field` is positive; `offset` is its corner pixel."""
        x, y, width, height = cv2.boundingRect((field > _EPSILON).view(np.uint8))
        if not width:
            return shapely.MultiPolygon()
        left, top = max(x - 1, 0), max(y - 1, 0)
        generator = contourpy.contour_generator(
            z=field[top : y + height + 1, left : x + width + 1],
            fill_type=contourpy.FillType.OuterOffset,
            corner_mask=False,
        )
        filled: Any = generator.filled(_EPSILON, math.inf)
        corner = self._corner + (np.add(offset, (left, top)) + 0.5) * self._steps
        polygons = []
        for points, ring_offsets in zip(*filled, strict=True):
            shell, *holes = np.split(corner + points * self._steps, ring_offsets[1:-1])
            polygons.append(shapely.Polygon(shell, holes))
        tolerance = _SIMPLIFY_PIXELS * self._steps.min()
        outline = shapely.simplify(
            shapely.MultiPolygon(polygons), tolerance, preserve_topology=False
        )
        return keep_polygons(shapely.make_valid(outline))


def _estimate_stride(maps: TileMaps) -> float:
    """Return the median step between neighbours in a row or column, at most the tile's side."""
    steps = []
    for coords in (maps.coords, maps.coords[:, ::-1]):
        differences = np.diff(coords[np.lexsort(coords.T)], axis=0)
        steps.append(differences[(differences[:, 1] == 0) & (differences[:, 0] > 0), 0])
    all_steps = np.concatenate(steps)
    stride = float(np.median(all_steps)) if len(all_steps) else maps.side
    return stride if stride < 0.95 * maps.side else maps.side


def _locate_cells(
    start: int, stop: int, corner: float, side: float, cell_count: int
) -> NDArray[np.intp]:
    """Return the cell of a tile under the centre of each pixel from `start` to `stop`."""
    centres = np.arange(start, stop) + 0.5
    return np.asarray(((centres - corner) * cell_count / side).clip(0, cell_count - 1), np.intp)

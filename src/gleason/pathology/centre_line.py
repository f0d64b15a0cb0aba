"""The centre line of a piece of tissue, straight or curved, from the positions of its tiles."""

from dataclasses import dataclass

import numpy as np

from gleason.arrays import Float64Array
from gleason.pathology.tile_grid import compute_raster_indices

_MIN_CURVED_TILES = 12
_MAX_KNOTS = 200
_ITERATIONS = 6
_EPSILON = 1e-9


@dataclass(frozen=True)
class CentreLine:
    """A polyline with (K, 2) `points` and unit `tangents` at (K,) `arc_lengths`."""

    points: Float64Array
    tangents: Float64Array
    arc_lengths: Float64Array

    def interpolate(self, arc_lengths: Float64Array) -> Float64Array:
        """Return the (M, 2) points at `arc_lengths`, extending the line along its end tangents."""
        inside = [np.interp(arc_lengths, self.arc_lengths, axis) for axis in self.points.T]
        before = np.minimum(arc_lengths - self.arc_lengths[0], 0)[:, None] * self.tangents[0]
        after = np.maximum(arc_lengths - self.arc_lengths[-1], 0)[:, None] * self.tangents[-1]
        return np.asarray(np.column_stack(inside) + before + after)


def fit_centre_line(cells: Float64Array, tissue: Float64Array) -> tuple[CentreLine, Float64Array]:
    """Fit a principal curve to one connected piece, or a principal axis to a small one.

    Args:
        cells: (N, 2) tile positions, in units of the distance between adjacent tiles.
        tissue: (N,) tissue fraction of each tile.

    Returns:
        The line, and the (N,) arc length at which each tile projects on to it.
    """
    if len(cells) < _MIN_CURVED_TILES:
        centre = cells.mean(0)
        offsets = cells - centre
        axis = np.linalg.eigh(offsets.T @ offsets)[1][:, -1]
        return CentreLine(centre[None], axis[None], np.zeros(1)), offsets @ axis
    positions = _estimate_geodesic_positions(cells)
    for _ in range(_ITERATIONS):
        line, positions = _refine_line(cells, tissue, positions)
    return line, positions


def _estimate_geodesic_positions(cells: Float64Array) -> Float64Array:
    """Estimate positions from the step counts to the two ends, which follow any bend."""
    nodes = [(x, y) for x, y in compute_raster_indices(cells).T.tolist()]
    occupied = set(nodes)

    def count_steps(start: tuple[int, int]) -> Float64Array:
        steps, queue = {start: 0}, [start]
        for x, y in queue:
            for neighbour in ((x + dx, y + dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1)):
                if neighbour in occupied and neighbour not in steps:
                    steps[neighbour] = steps[x, y] + 1
                    queue.append(neighbour)
        return np.array([steps[node] for node in nodes], float)

    from_first_end = count_steps(nodes[count_steps(nodes[0]).argmax()])
    return np.asarray((from_first_end - count_steps(nodes[from_first_end.argmax()])) / 2)


def _refine_line(
    cells: Float64Array, tissue: Float64Array, positions: Float64Array
) -> tuple[CentreLine, Float64Array]:
    """Fit the line by local linear regression on `positions`, and project the tiles on to it."""
    span = np.ptp(positions) + 1e-6
    knots = np.linspace(positions.min(), positions.min() + span, int(min(span + 2, _MAX_KNOTS)))
    core_width = tissue.sum() / (span + 1)
    bandwidth = max(2.0, core_width, span / _MAX_KNOTS)
    offsets = positions - knots[:, None]
    weights = np.exp(-0.5 * (offsets / bandwidth) ** 2) * tissue + 1e-12
    weights /= weights.sum(1, keepdims=True)
    mean_offsets = (weights * offsets).sum(1, keepdims=True)
    offsets -= mean_offsets
    leverage = weights * offsets
    slopes = leverage @ cells / ((leverage * offsets).sum(1, keepdims=True) + _EPSILON)
    points = weights @ cells - slopes * mean_offsets
    tangents = slopes / (np.hypot(*slopes.T)[:, None] + _EPSILON)
    arc_lengths = np.append(0, np.hypot(*np.diff(points, axis=0).T).cumsum())
    nearest = np.rint((positions - knots[0]) / span * (len(knots) - 1)).astype(int)
    projected = arc_lengths[nearest] + ((cells - points[nearest]) * tangents[nearest]).sum(1)
    return CentreLine(points, tangents, arc_lengths), projected

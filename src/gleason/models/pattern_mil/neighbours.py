"""Spatial smoothing over each tile's eight neighbours."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gleason.models.base import Bag

_CENTRE = 4  # The index of a tile in its own row-major 3 x 3 neighbourhood.


def smooth_over_neighbours(
    values: Tensor, bags: Sequence[Bag], tissue: Tensor, smoothing: float
) -> Tensor:
    """Return the weighted mean of `values` over each tile's 3 x 3 neighbourhood in its own slide.

    Args:
        values: (N, C), for the concatenated tiles of `bags`.
        bags: The slides. The tiles of a bag without `grid_positions` have no neighbours.
        tissue: (N,), positive tissue fractions, which scale the weights.
        smoothing: The total weight of eight neighbours, when all nine tiles are full of tissue.
    """
    if not smoothing or all(bag.grid_positions is None for bag in bags):
        return values
    cells = torch.cat([_get_cells(bag) for bag in bags])
    tile_counts = cells.new_tensor([len(bag.tiles) for bag in bags])
    slide_indices = torch.repeat_interleave(tile_counts, output_size=len(cells))
    # An empty row and column separate the slides and the ends of adjacent rows.
    stride = cells.max() + 2
    keys = (slide_indices * stride + cells[:, 1]) * stride + cells[:, 0]
    sorted_keys, order = keys.sort(stable=True)
    steps = torch.arange(-1, 2, device=keys.device)
    neighbour_keys = keys[:, None] + (steps[:, None] * stride + steps).flatten()
    positions = torch.searchsorted(sorted_keys, neighbour_keys).clamp_max(len(keys) - 1)
    indices = order[positions]
    weights = tissue[indices] * (sorted_keys[positions] == neighbour_keys) * (smoothing / 8)
    indices[:, _CENTRE] = torch.arange(len(keys), device=keys.device)
    weights[:, _CENTRE] = tissue * (1 - smoothing)
    weights = F.normalize(weights, p=1)
    return F.embedding_bag(indices, values, per_sample_weights=weights, mode="sum")


def _get_cells(bag: Bag) -> Tensor:
    """Return each tile's non-negative integer column and row, (N, 2)."""
    if bag.grid_positions is None:
        return 2 * torch.arange(len(bag.tiles), device=bag.tiles.device)[:, None].expand(-1, 2)
    return (bag.grid_positions - bag.grid_positions.amin(0) + 0.5).long()

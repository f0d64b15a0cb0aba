"""Assembling tiles into a mosaic, and splitting a mosaic's maps back into tiles."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

WHITE = 255


def build_grid(tile_count: int) -> Tensor:
    """Return a (rows, columns) grid of the indices from 0, in row-major order.

    It is the roughly square grid with the fewest slots that hold `tile_count` tiles: 6 x 6 for
    36, and 3 x 4 for 12.
    """
    side = math.isqrt(tile_count)
    row_counts = range(side, math.ceil(side / 2) - 1, -1)
    row_count = min(row_counts, key=lambda count: count * math.ceil(tile_count / count))
    return torch.arange(row_count * math.ceil(tile_count / row_count)).view(row_count, -1)


def assemble_mosaic(tiles: Tensor, grid: Tensor) -> Tensor:
    """Put tile i in the slot where `grid` is i, and white in the other slots.

    (n, S, S, 3) -> (1, rows * S, columns * S, 3).
    """
    padded = F.pad(tiles, (0, 0, 0, 0, 0, 0, 0, grid.numel() - len(tiles)), value=WHITE)
    slots = padded.index_select(0, grid.flatten().to(tiles.device, non_blocking=True))
    slots = slots.view(*grid.shape, *tiles.shape[1:]).transpose(1, 2)
    return slots.reshape(1, len(grid) * tiles.shape[1], -1, 3)


def split_into_slots(maps: Tensor, grid_shape: tuple[int, ...], side: int) -> Tensor:
    """Split mosaics' `maps`, (B, K, h, w), into (B, slots, K, side, side), in row-major order."""
    row_count, column_count = grid_shape
    size = (row_count * side, column_count * side)
    if maps.shape[2:] != size:
        maps = F.adaptive_avg_pool2d(maps, size)
    slots = maps.reshape(len(maps), -1, row_count, side, column_count, side)
    return slots.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)


def split_into_tiles(maps: Tensor, grid: Tensor, side: int) -> Tensor:
    """Invert `assemble_mosaic` for one mosaic's `maps`: (1, K, h, w) -> (slots, K, side, side)."""
    slot_indices = grid.flatten().argsort().to(maps.device, non_blocking=True)
    return split_into_slots(maps, grid.shape, side)[0, slot_indices]

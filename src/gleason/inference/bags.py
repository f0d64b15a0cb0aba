"""Conversion of a slide's tiles to the tensors that a network takes."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from gleason.features.tileset import TileSet
from gleason.models.base import Bag, TensorCache, compute_uncached


def build_bag(tiles: TileSet, device: torch.device, cache: TensorCache = compute_uncached) -> Bag:
    """Return `tiles` as a `Bag` on `device`. `cache` stores tensors derived from this slide."""
    layout = tiles.layout
    positions = to_tensor(layout.grid_positions, device) if layout else None
    tissue = to_tensor(layout.tissue, device) if layout and layout.tissue is not None else None
    return Bag(to_tensor(tiles.values, device), positions, tissue, cache)


def to_tensor(values: NDArray[Any], device: torch.device) -> Tensor:
    """Return `values` on `device`. A copy to a CUDA device is asynchronous."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)

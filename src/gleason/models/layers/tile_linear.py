"""The linear layers that act on every tile, which are most of a training step's arithmetic."""

import torch.nn.functional as F
from torch import Tensor, nn

from gleason.models.batching import round_up_to_bucket

# With fewer tiles, converting the weights takes longer than the product.
MIN_BFLOAT16_TILES = 64


class TileLinear(nn.Linear):
    """(..., N, a) -> (..., N, b). With `use_bfloat16`, it multiplies in bfloat16 in training.

    PyTorch builds a CPU kernel for each new shape, which takes longer than the product itself, so
    the tiles are padded to a bucket size.
    """

    use_bfloat16 = False

    def forward(self, tiles: Tensor) -> Tensor:
        tile_count = tiles.shape[:-1].numel()
        if not (self.training and self.use_bfloat16 and tile_count >= MIN_BFLOAT16_TILES):
            return super().forward(tiles)
        padding = round_up_to_bucket(tile_count) - tile_count
        padded = F.pad(tiles.flatten(0, -2).bfloat16(), (0, 0, 0, padding))
        bias = None if self.bias is None else self.bias.bfloat16()
        output = F.linear(padded, self.weight.bfloat16(), bias)[:tile_count]
        return output.view(*tiles.shape[:-1], -1).float()


def enable_bfloat16_tile_layers(network: nn.Module) -> None:
    """Set `use_bfloat16` on every `TileLinear` in `network`."""
    for layer in network.modules():
        if isinstance(layer, TileLinear):
            layer.use_bfloat16 = True

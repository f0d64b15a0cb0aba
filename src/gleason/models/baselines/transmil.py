"""Transformer-based correlated multiple instance learning (Shao and others, 2021)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.base import Bag, Output, Task
from gleason.models.layers.nystrom import NystromAttention
from gleason.models.layers.tile_linear import TileLinear
from gleason.models.recipe import Recipe
from gleason.models.standardise import FeatureNetwork, FeatureSettings

HIDDEN_DIM = 512
DROPOUT = 0.1


class Ppeg(nn.Module):
    """The pyramid position encoding generator: x + conv_7(x) + conv_5(x) + conv_3(x), depthwise.

    (s * s, d) -> (s * s, d), on a grid in the bag's order. The kernels are summed, and run once.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(dim, dim, size, groups=dim) for size in (7, 5, 3)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        large, large_bias, medium, medium_bias, small, small_bias = self.parameters()
        kernel = large + F.pad(medium, [1] * 4) + F.pad(small, [2] * 4)
        bias = large_bias + medium_bias + small_bias
        side = math.isqrt(len(tokens))
        grid = tokens.view(1, side, side, -1).permute(0, 3, 1, 2)
        encoded = F.conv2d(grid, kernel, bias, padding=3, groups=len(bias))
        return tokens + encoded.permute(0, 2, 3, 1).reshape_as(tokens)


class TransMil(FeatureNetwork):
    """Two attention layers around a PPEG, read out at a class token.

        h = [class token; relu(W x), with its first rows repeated to fill a square]
        h = h + Nystrom(LN(h));  PPEG on all but the class token;  h = h + Nystrom(LN(h))
        logits = W_c LN(h_0)

    Only h_0 is read, so only its row of the second layer is computed. That row's attention is
    the evidence; it is an approximation, and can be negative.
    """

    recipe = Recipe(batch=2, optimiser="radam", weight_decay=1e-5)

    def __init__(self, task: Task, settings: FeatureSettings) -> None:
        super().__init__(task, settings)
        self.embed = nn.Sequential(TileLinear(task.width, HIDDEN_DIM), nn.ReLU(True))
        self.class_token = nn.Parameter(torch.randn(1, HIDDEN_DIM))
        self.first_norm, self.first_layer = (
            nn.LayerNorm(HIDDEN_DIM),
            NystromAttention(HIDDEN_DIM, DROPOUT),
        )
        self.ppeg = Ppeg(HIDDEN_DIM)
        self.last_norm, self.last_layer = (
            nn.LayerNorm(HIDDEN_DIM),
            NystromAttention(HIDDEN_DIM, DROPOUT),
        )
        self.head = nn.Sequential(nn.LayerNorm(HIDDEN_DIM), nn.Linear(HIDDEN_DIM, len(GRADES)))

    def forward(self, bag: Bag) -> Output:
        hidden = self.embed(self.standardise(bag.tiles))
        tokens = torch.cat([self.class_token, _repeat_to_square(hidden)])
        tokens = tokens + self.first_layer(self.first_norm(tokens))
        tokens = torch.cat([tokens[:1], self.ppeg(tokens[1:])])
        attended, attention = self.last_layer.attend_first_token(self.last_norm(tokens))
        tile_attention = attention.float().mean(0)[1 : 1 + len(hidden)]
        return Output(self.head(tokens[0] + attended), {"attention": tile_attention})


def _repeat_to_square(rows: Tensor) -> Tensor:
    """Append the first rows again, until the row count is a square number."""
    return torch.cat([rows, rows[: math.ceil(math.sqrt(len(rows))) ** 2 - len(rows)]])

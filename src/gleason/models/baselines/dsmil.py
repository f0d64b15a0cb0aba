"""Dual-stream multiple instance learning (Li, Li and Eliceiri, 2021)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.base import Output, Task
from gleason.models.batching import PaddedNetwork, mask_padding
from gleason.models.layers.tile_linear import TileLinear
from gleason.models.recipe import Recipe
from gleason.models.standardise import FeatureNetwork, FeatureSettings

QUERY_DIM = 128


class Dsmil(FeatureNetwork, PaddedNetwork):
    """Finds each grade's critical tile, and pools the tiles that resemble it.

        c = W_0 x;  critical_g = argmax over tiles of c_g       (N, 6)
        Q = tanh(W_2 relu(W_1 x))                               (N, 128)
        A = softmax(Q_critical Q^T / sqrt(128))                 (6, N)
        b = W_b flatten(A x)                                    (6,)
        loss = (BCE(b) + BCE(c_critical)) / 2

    The grades' probabilities are sigmoid(b), scaled to sum to 1.
    """

    recipe = Recipe(learning_rate=1e-4, betas=(0.5, 0.9), weight_decay=1e-3)

    def __init__(self, task: Task, settings: FeatureSettings) -> None:
        super().__init__(task, settings)
        self.instance_head = nn.Linear(task.width, len(GRADES))
        self.query = nn.Sequential(
            TileLinear(task.width, QUERY_DIM),
            nn.ReLU(True),
            nn.Linear(QUERY_DIM, QUERY_DIM),
            nn.Tanh(),
        )
        self.bag_head = nn.Linear(len(GRADES) * task.width, len(GRADES))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.orthogonal_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward_tiles(self, tiles: Tensor, padding: Tensor | None) -> Output:
        tiles = self.standardise(tiles)
        with torch.no_grad():  # Only the critical tiles get a gradient, so only they need a graph.
            critical = mask_padding(self.instance_head(tiles).mT, padding).argmax(-1, keepdim=True)
        critical_tiles = tiles.take_along_dim(critical, -2)
        instance_logits = self.instance_head(critical_tiles).diagonal(dim1=-2, dim2=-1)
        queries = self.query(tiles)
        # Grades often share a critical tile, and on a GPU the gradient of a gather with repeated
        # indices is not deterministic. That of a product with one-hot rows is.
        one_hot = critical == torch.arange(tiles.shape[-2], device=tiles.device)
        scores = one_hot.to(queries) @ queries @ queries.mT / math.sqrt(QUERY_DIM)
        weights = mask_padding(scores.float(), padding).softmax(-1)
        bag_logits = self.bag_head((weights @ tiles).flatten(-2)).float()
        evidence = {}
        if padding is None:
            evidence["attention"] = weights[bag_logits.argmax(0, keepdim=True)][0]
        streams = torch.stack([bag_logits, instance_logits.float()])
        return Output(F.logsigmoid(bag_logits), evidence, extras={"streams": streams})

    def compute_slide_losses(self, output: Output, distributions: Tensor) -> Tensor:
        streams = output.extras["streams"]
        targets = distributions.expand_as(streams)
        return F.binary_cross_entropy_with_logits(streams, targets, reduction="none").mean((0, -1))

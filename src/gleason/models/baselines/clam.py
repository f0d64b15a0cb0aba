"""Clustering-constrained attention multiple instance learning (Lu and others, 2021)."""

import math

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.base import Output, Task
from gleason.models.batching import PaddedNetwork, mask_padding
from gleason.models.layers.gated_attention import GatedAttention
from gleason.models.layers.tile_linear import TileLinear
from gleason.models.recipe import Recipe
from gleason.models.standardise import FeatureNetwork, FeatureSettings

HARD_HINGE_MARGIN = math.log(1000)


class ClamSettings(FeatureSettings):
    multi_branch: bool = False
    hidden: int = Field(512, ge=1)
    attention: int = Field(256, ge=1)
    dropout: float = Field(0.25, ge=0, lt=1)
    k_sample: int = Field(8, ge=1)
    subtyping: bool = True
    bag_weight: float = Field(0.7, gt=0, le=1)


class Clam(FeatureNetwork, PaddedNetwork):
    """ABMIL, with one attention map (SB) or one per grade (MB), and a loss on single tiles.

    h        = relu(W x)                                    (N, hidden)
    A        = softmax(gated attention(h))                  (1 or 6, N)
    logits_g = w_g . (A_g h)                                (6,)
    loss     = 0.7 cross-entropy + 0.3 instance loss
    """

    settings_type = ClamSettings
    recipe = Recipe(weight_decay=1e-5)

    def __init__(self, task: Task, settings: ClamSettings) -> None:
        super().__init__(task, settings)
        self.settings = settings
        hidden, map_count = settings.hidden, len(GRADES) if settings.multi_branch else 1
        self.embed = nn.Sequential(
            TileLinear(task.width, hidden), nn.ReLU(True), nn.Dropout(settings.dropout)
        )
        self.attention = GatedAttention(hidden, settings.attention, map_count, settings.dropout)
        self.head = nn.Linear(hidden, len(GRADES))
        self.instance_heads = nn.Linear(hidden, 2 * len(GRADES))

    def forward_tiles(self, tiles: Tensor, padding: Tensor | None) -> Output:
        hidden = self.embed(self.standardise(tiles))
        scores = mask_padding(self.attention(hidden), padding)
        scores = scores.expand(*tiles.shape[:-2], len(GRADES), -1)
        weights = scores.softmax(-1)
        logits = self.head(weights @ hidden).diagonal(dim1=-2, dim2=-1)
        evidence = {}
        if padding is None:
            evidence["attention"] = weights[logits.argmax(0, keepdim=True)][0]
        return Output(logits, evidence, extras={"hidden": hidden, "scores": scores})

    def compute_slide_losses(self, output: Output, distributions: Tensor) -> Tensor:
        instance_loss = (self._compute_instance_losses(**output.extras) * distributions).sum(-1)
        bag_loss = super().compute_slide_losses(output, distributions)
        return torch.lerp(instance_loss, bag_loss, self.settings.bag_weight)

    def _compute_instance_losses(self, hidden: Tensor, scores: Tensor) -> Tensor:
        """Return the instance loss under each possible true grade, (..., 6).

        The true grade's head learns to accept its top k tiles and to reject its bottom k. With
        subtyping, each other grade's head learns to reject its top k. k is at most half a bag.
        """
        is_padding = scores.isneginf()
        max_k = min(self.settings.k_sample, scores.shape[-1] // 2)
        k = ((~is_padding).sum(-1, keepdim=True) // 2).clamp_max(max_k)
        rank_weights = (torch.arange(max_k, device=k.device) < k) / k.clamp_min(1)
        negative, positive = self.instance_heads(hidden).float().unflatten(-1, (-1, 2)).unbind(-1)
        margins = (positive - negative).mT
        # Tiles are ranked by raw score, because the softmax can underflow into ties.
        top, bottom = (
            margins.gather(-1, ranking.topk(max_k).indices)
            for ranking in (scores, (-scores).masked_fill(is_padding, -torch.inf))
        )
        losses = compute_smooth_svm_loss(torch.stack([top, -bottom, -top]))
        accept_top, reject_bottom, reject_top = (losses * rank_weights).sum(-1)
        loss: Tensor = (accept_top + reject_bottom) / 2
        if self.settings.subtyping:
            loss = (loss + reject_top.sum(-1, keepdim=True) - reject_top) / len(GRADES)
        return loss


def compute_smooth_svm_loss(margin: Tensor) -> Tensor:
    """Return the smooth hinge loss of `margin`, the true class's logit minus the other's."""
    is_smooth = margin.abs() < HARD_HINGE_MARGIN
    return torch.where(is_smooth, F.softplus(1 - margin), F.relu(1 - margin))

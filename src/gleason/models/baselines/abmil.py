"""Attention-based multiple instance learning (Ilse, Tomczak and Welling, 2018)."""

from pydantic import Field
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.base import Output, Task
from gleason.models.batching import PaddedNetwork, mask_padding
from gleason.models.layers.gated_attention import GatedAttention
from gleason.models.layers.tile_linear import TileLinear
from gleason.models.standardise import FeatureNetwork, FeatureSettings


class AbmilSettings(FeatureSettings):
    hidden: int = Field(500, ge=1)
    attention: int = Field(128, ge=1)
    dropout: float = Field(0, ge=0, lt=1)


class Abmil(FeatureNetwork, PaddedNetwork):
    """Grades the attention-weighted mean of the tiles.

    h      = relu(W x)                      (N, hidden)
    a      = softmax(gated attention(h))    (N,)
    logits = W_c (a h)                      (6,)
    """

    settings_type = AbmilSettings

    def __init__(self, task: Task, settings: AbmilSettings) -> None:
        super().__init__(task, settings)
        self.embed = nn.Sequential(
            TileLinear(task.width, settings.hidden), nn.ReLU(True), nn.Dropout(settings.dropout)
        )
        self.attention = GatedAttention(settings.hidden, settings.attention)
        self.head = nn.Linear(settings.hidden, len(GRADES))

    def score_tiles(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        """Return h, (..., N, hidden), and the scores before the softmax, (..., 1, N)."""
        hidden = self.embed(self.standardise(tiles))
        return hidden, self.attention(hidden)

    def forward_tiles(self, tiles: Tensor, padding: Tensor | None) -> Output:
        hidden, scores = self.score_tiles(tiles)
        weights = mask_padding(scores, padding).softmax(-1)
        evidence = {"attention": weights[0]} if padding is None else {}
        return Output(self.head((weights @ hidden).squeeze(-2)), evidence)

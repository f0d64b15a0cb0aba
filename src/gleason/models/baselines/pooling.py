"""Mean pooling and max pooling over the tiles."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.base import Output, Task
from gleason.models.batching import PaddedNetwork, mask_padding
from gleason.models.layers.tile_linear import TileLinear
from gleason.models.standardise import FeatureNetwork, FeatureSettings


class PoolingSettings(FeatureSettings):
    pool: Literal["mean", "max"] = "mean"
    hidden: int = Field(512, ge=1)
    dropout: float = Field(0.25, ge=0, lt=1)


class Pooling(FeatureNetwork, PaddedNetwork):
    """logits = W_c pool(relu(W x)), pooled feature by feature.

    A tile's evidence is the log-odds of cancer that it would get as a slide of its own.
    """

    settings_type = PoolingSettings

    def __init__(self, task: Task, settings: PoolingSettings) -> None:
        super().__init__(task, settings)
        self.pool = settings.pool
        self.embed = nn.Sequential(
            TileLinear(task.width, settings.hidden), nn.ReLU(True), nn.Dropout(settings.dropout)
        )
        self.head = nn.Linear(settings.hidden, len(GRADES))

    def forward_tiles(self, tiles: Tensor, padding: Tensor | None) -> Output:
        hidden = self.embed(self.standardise(tiles))
        logits = self.head(self._pool_tiles(hidden, padding))
        if padding is not None:
            return Output(logits)
        tile_logits = self.head(hidden).detach().float()
        return Output(logits, {"activation": tile_logits[:, 1:].logsumexp(1) - tile_logits[:, 0]})

    def _pool_tiles(self, hidden: Tensor, padding: Tensor | None) -> Tensor:
        if self.pool == "max":
            return mask_padding(hidden, padding, axis=-1).max(-2).values
        if padding is None:
            return hidden.mean(-2)
        is_tile = ~padding[..., None]
        return (hidden * is_tile).sum(-2) / is_tile.sum(-2)

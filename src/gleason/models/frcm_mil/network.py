"""FRCM-MIL: multiple instance learning by feature reconstruction and cross-mixing."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.base import Bag, Example, Network, Output, Task, compute_cross_entropy
from gleason.models.batching import (
    CollatingNetwork,
    fits_padded_batch,
    mask_padding,
    pad_bags,
    stack_distributions,
)
from gleason.models.frcm_mil.cqam import compute_confidence_query
from gleason.models.frcm_mil.cross_attention import HEAD_COUNT, CrossAttention
from gleason.models.frcm_mil.selector import Selector, SelectorSettings, select_top_percent
from gleason.models.frcm_mil.sfrm_wt import SfrmWt, TileFeatures
from gleason.models.standardise import FeatureSettings

PAPER_FEATURE_DIM = 1024


class FrcmSettings(FeatureSettings):
    """`filter="none"` leaves out SFRM-WT, and `query="none"` leaves out CAM."""

    keep_percent: int = Field(85, ge=1, le=100)
    filter: Literal["product", "circular", "none"] = "product"
    query: Literal["cqam", "mean", "top", "none"] = "cqam"
    neighbours: int = Field(8, ge=1, le=256)
    ffn_ratio: int = Field(1, ge=1, le=8)
    dropout: float = Field(0.1, ge=0, lt=1)


class FrcmMil(CollatingNetwork):
    """The whole framework (the paper's Figure 2). The selector trains first, then is frozen.

    X      = the top K% of tiles by the selector's score      (n, d)
    F_r    = SFRM-WT(X)                                       (n, d)
    F_q    = CQAM(X)                                          (d,)
    logits = W_c CAM(F_q, F_r)                                (6,)
    """

    settings_type = FrcmSettings
    recipe = Selector.recipe

    def __init__(self, task: Task, settings: FrcmSettings) -> None:
        super().__init__(task, settings)
        self.settings = settings
        self.selector = Selector(task, SelectorSettings(standardise=settings.standardise)).eval()
        # The wavelet needs a square map of even side, and the heads need equal dimensions.
        is_usable = math.isqrt(task.width) ** 2 == task.width and task.width % HEAD_COUNT == 0
        dim = task.width if is_usable else PAPER_FEATURE_DIM
        self.adapter = nn.Identity() if is_usable else nn.Linear(task.width, dim)
        self.sfrm_wt: SfrmWt | None = None
        if settings.filter != "none":
            circular = settings.filter == "circular"
            self.sfrm_wt = SfrmWt(dim, settings.ffn_ratio * dim, circular, settings.dropout)
        self.cam = None if settings.query == "none" else CrossAttention(dim, settings.dropout)
        self.head = nn.Linear(dim, len(GRADES))

    def forward(self, bag: Bag) -> Output:
        scores, kept, query = self._select_tiles(bag)
        logits, attention = self._classify_tiles(bag.tiles.index_select(0, kept), query)
        kept_attention = attention.detach().mean(0).float()
        evidence = {
            "attention": torch.full_like(scores, torch.nan).index_copy(0, kept, kept_attention),
            "selector": scores.softmax(0),
        }
        return Output(logits, evidence)

    def can_batch(self, examples: Sequence[Example]) -> bool:
        return fits_padded_batch(examples)

    def collate(self, examples: Sequence[Example]) -> tuple[Tensor, ...]:
        bags, queries = [], []
        for bag, _ in examples:
            _, kept, query = self._select_tiles(bag)
            bags.append(bag.tiles.index_select(0, kept))
            queries.append(query)
        tiles, padding = pad_bags(bags)
        stacked = pad_bags(queries)[0] if self.cam is None else torch.stack(queries)
        return stack_distributions(examples), tiles, stacked, padding

    def compute_collated_loss(self, distributions: Tensor, *inputs: Tensor) -> Tensor:
        return compute_cross_entropy(self._classify_tiles(*inputs)[0], distributions).sum()

    def _select_tiles(self, bag: Bag) -> tuple[Tensor, Tensor, Tensor]:
        """Return the selector's scores, the kept indices and the query. None has a gradient."""
        scores = self.selector.compute_scores(bag)
        kept = select_top_percent(scores, self.settings.keep_percent)
        return scores, kept, self._compute_query(bag, scores, kept)

    def _compute_query(self, bag: Bag, scores: Tensor, kept: Tensor) -> Tensor:
        """Return F_q in raw features, (D,); without CAM, the kept tiles' scores, (n,)."""
        if self.settings.query == "none":
            return scores[kept]
        if self.settings.query == "top":
            return bag.tiles[scores.argmax(0, keepdim=True)][0]
        if self.settings.query == "mean":
            return bag.tiles[kept].mean(0)
        k = self.settings.neighbours
        key = f"query-{self.settings.keep_percent}-{k}"
        return self.selector.get_or_compute(
            bag, key, lambda: compute_confidence_query(bag, kept, k)
        )

    def _classify_tiles(
        self, kept_tiles: Tensor, query: Tensor, padding: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, (..., 6), and the attention, (..., heads, n)."""
        embedded = self._embed_features(kept_tiles)
        tiles = TileFeatures(embedded) if self.sfrm_wt is None else self.sfrm_wt(embedded)
        if self.cam is None:
            scores = mask_padding(query.unsqueeze(-2), padding)
            attention = scores.softmax(-1, dtype=kept_tiles.dtype)
            pooled = tiles.pool_tiles(attention).squeeze(-2)
        else:
            # The embedding is affine, so it commutes with the averaging that made the query.
            pooled, attention = self.cam(self._embed_features(query), tiles, padding)
        return self.head(pooled), attention

    def _embed_features(self, features: Tensor) -> Tensor:
        embedded: Tensor = self.adapter(self.selector.standardise(features))
        return embedded

    def prepare(self, training: Sequence[Example]) -> None:
        self.selector.prepare(training)

    def stages(self) -> Sequence[Network]:
        return [self.selector, self]

    def get_trainable_parameters(self) -> Iterable[nn.Parameter]:
        frozen = set(self.selector.parameters())
        return (each for each in super().get_trainable_parameters() if each not in frozen)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.selector.eval()
        return self

"""CAM: FRCM-MIL's cross-attention module."""

import math

import torch
from torch import Tensor, nn

from gleason.models.batching import mask_padding
from gleason.models.frcm_mil.sfrm_wt import TileFeatures

HEAD_COUNT = 8


class CrossAttention(nn.Module):
    """One query F_q attends over the bag F_r (Eq. 9), and a post-norm FFN follows.

        A_h = softmax((W_q F_q)_h . (W_k F_r)_h / sqrt(d_k))        (H, n)
        o   = W_o concat_h(A_h (W_v F_r)_h)                         (d,)
        u   = LN(F_q + o);   F^ = LN(u + FFN(u))                    (d,)

    With one query, no tile needs projecting: W_k moves onto the query, and W_v acts after the
    pooling. The key's bias cancels in the softmax.
    """

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.query, self.key, self.value, self.output = (nn.Linear(dim, dim) for _ in range(4))
        self.key.bias.requires_grad_(False)
        self.attention_norm = nn.LayerNorm(dim)
        self.feed_forward = nn.Sequential(
            nn.Linear(dim, dim), nn.GELU(), nn.Dropout(dropout), nn.Linear(dim, dim)
        )
        self.feed_forward_norm = nn.LayerNorm(dim)

    def forward(
        self, query: Tensor, tiles: TileFeatures, padding: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return F^, (..., d), and A, (..., H, n), for `query`, (..., d), ignoring `padding`."""
        keys, values = (
            layer.weight.unflatten(0, (HEAD_COUNT, -1)) for layer in (self.key, self.value)
        )
        queries = self.query(query).unflatten(-1, (HEAD_COUNT, -1)) / math.sqrt(keys.shape[1])
        scores = tiles.compute_scores(torch.einsum("...hk,hkd->...hd", queries, keys))
        attention = mask_padding(scores, padding).softmax(-1, dtype=keys.dtype)
        heads = torch.einsum("...hd,hkd->...hk", tiles.pool_tiles(attention), values)
        mixed = self.attention_norm(query + self.output(heads.flatten(-2) + self.value.bias))
        return self.feed_forward_norm(mixed + self.feed_forward(mixed)), attention

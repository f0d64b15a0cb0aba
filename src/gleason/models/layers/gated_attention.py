"""The attention that ABMIL, CLAM and FRCM-MIL's selector share."""

from torch import Tensor, nn

from gleason.models.layers.tile_linear import TileLinear


class GatedAttention(nn.Module):
    """Scores each tile, before the softmax (ABMIL's gated attention; FRCM-MIL, Eq. 2).

        s = W (tanh(V h) * sigmoid(U h))        (..., N, input_dim) -> (..., map_count, N)

    V and U are the two halves of one matrix, so one product serves both.
    """

    def __init__(
        self, input_dim: int, attention_dim: int, map_count: int = 1, dropout: float = 0
    ) -> None:
        super().__init__()
        self.branches = TileLinear(input_dim, 2 * attention_dim)
        # Dropout on each branch is equivalent to one dropout on their product.
        self.dropout = nn.Dropout(1 - (1 - dropout) ** 2)
        self.score = nn.Linear(attention_dim, map_count)

    def forward(self, hidden: Tensor) -> Tensor:
        content, gate = self.branches(hidden).chunk(2, -1)
        scores: Tensor = self.score(self.dropout(content.tanh() * gate.sigmoid()))
        return scores.mT.float()

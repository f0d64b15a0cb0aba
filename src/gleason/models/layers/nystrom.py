"""Nystrom self-attention, as TransMIL uses it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gleason.models.layers.tile_linear import TileLinear

HEAD_COUNT = 8
LANDMARK_COUNT = 256
PINV_ITERATIONS = 6
TAP_COUNT = 33


class NystromAttention(nn.Module):
    """Self-attention through 256 landmarks, the means of consecutive tokens. (n, d) -> (n, d).

        out = softmax(Q K_l^T) pinv(softmax(Q_l K_l^T)) softmax(Q_l K^T) V + conv(V)

    Tokens are padded on the left with zeros, to a multiple of 256. Landmarks that contain only
    padding are all equal, so they are merged into one, weighted by their count. The result is
    unchanged, and the pseudo-inverse costs the cube of the remaining landmark count.
    """

    def __init__(self, dim: int, dropout: float) -> None:
        super().__init__()
        self.qkv = TileLinear(dim, 3 * dim, bias=False)
        self.taps = nn.Parameter(
            torch.empty(HEAD_COUNT, TAP_COUNT).uniform_(-1, 1) / math.sqrt(TAP_COUNT)
        )
        self.output = nn.Sequential(TileLinear(dim, dim), nn.Dropout(dropout))

    def forward(self, tokens: Tensor) -> Tensor:
        queries, keys, values = self._project_tokens(tokens)
        landmarks = Landmarks(queries, keys)
        pooled = landmarks.attention @ values
        solved = multiply_by_pinv(pooled.mT, landmarks.kernel.mT, landmarks.initial_inverse.mT).mT
        heads = landmarks.attend(queries) @ solved + self._convolve_values(values)
        attended: Tensor = self.output(heads.transpose(0, 1).flatten(1))
        return attended

    def attend_first_token(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return only the first token's output, (d,), and its attention, (heads, n)."""
        queries, keys, values = self._project_tokens(tokens)
        landmarks = Landmarks(queries, keys)
        solved = multiply_by_pinv(
            landmarks.attend(queries[:, :1]), landmarks.kernel, landmarks.initial_inverse
        )
        attention = solved @ landmarks.attention
        window = values[:, : TAP_COUNT // 2 + 1]
        convolved = self.taps[:, None, TAP_COUNT // 2 :][..., : window.shape[1]] @ window
        return self.output((attention @ values + convolved).view(1, -1))[0], attention[:, 0]

    def _project_tokens(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return Q, already scaled, K and V, each (heads, n, d / heads)."""
        queries, keys, values = (
            self.qkv(tokens).unflatten(1, (3, HEAD_COUNT, -1)).permute(1, 2, 0, 3)
        )
        return queries / math.sqrt(keys.shape[2]), keys, values

    def _convolve_values(self, values: Tensor) -> Tensor:
        """Apply each head's filter along the sequence."""
        # With conv2d's own padding, the CPU kernel gets the taps' gradient wrong for narrow heads.
        padded = F.pad(values, (0, 0, TAP_COUNT // 2, TAP_COUNT // 2))
        return F.conv2d(padded, self.taps[:, None, :, None], groups=HEAD_COUNT)


class Landmarks:
    """The m distinct landmarks of (heads, n, d) queries and keys, and the three softmaxes."""

    def __init__(self, queries: Tensor, keys: Tensor) -> None:
        length = keys.shape[1]
        segment_length = math.ceil(length / LANDMARK_COUNT)
        padding = segment_length * LANDMARK_COUNT - length
        merged_count = max(0, padding // segment_length - 1)
        queries, keys = (F.pad(tokens, (0, 0, padding, 0)) for tokens in (queries, keys))
        landmark_queries, self.keys = (
            tokens.unflatten(1, (LANDMARK_COUNT, segment_length))[:, merged_count:].mean(2)
            for tokens in (queries, keys)
        )
        counts = torch.ones(LANDMARK_COUNT - merged_count, device=keys.device)
        counts[:1].fill_(merged_count + 1)
        self.log_counts: Tensor = counts.log()
        self.attention = (landmark_queries @ keys.mT).softmax(2)[..., padding:]
        self.kernel = self.attend(landmark_queries)
        # Z_0 = A^T / (largest row sum * largest column sum), where every row sums to 1.
        transposed = self.kernel.mT * (counts / counts[:, None])
        self.initial_inverse = transposed / transposed.sum(2).max()

    def attend(self, queries: Tensor) -> Tensor:
        """Return softmax(Q K_l^T), (heads, queries, m). Under autocast it is still float32."""
        return torch.softmax(queries @ self.keys.mT + self.log_counts, 2)


def multiply_by_pinv(rows: Tensor, matrix: Tensor, initial: Tensor) -> Tensor:
    """Return `rows` Z, where Z approximates the pseudo-inverse of A = `matrix`.

    Z takes six steps of Z <- Z (13 I - AZ (15 I - AZ (7 I - AZ))) / 4 from `initial`.
    With the residual E = I - AZ, a step is Z <- Z (I + E + E^2 + E^3 / 4) and
    E <- (3 E^3 + E^4) / 4. So Z is never built, and a step takes two square products, not four.
    """
    with torch.autocast(matrix.device.type, enabled=False):
        rows = rows.to(initial) @ initial
        identity = torch.eye(matrix.shape[1], dtype=initial.dtype, device=initial.device)
        residual = torch.baddbmm(identity, matrix, initial, alpha=-1)
        for step in range(1, PINV_ITERATIONS + 1):
            once = rows @ residual
            twice = once @ residual
            rows = torch.baddbmm(rows + once + twice, twice, residual, alpha=1 / 4)
            if step < PINV_ITERATIONS:
                square = residual @ residual
                residual = square @ residual.lerp(square, 1 / 4)
    return rows

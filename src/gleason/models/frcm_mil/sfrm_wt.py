"""SFRM-WT: FRCM-MIL's spatial feature reconstruction module based on the wavelet transform."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gleason.models.layers.tile_linear import TileLinear


def apply_haar(blocks: Tensor) -> Tensor:
    """Map the 2 x 2 `blocks` (p, q, r, t) on axis 1 to (LL, LH, HL, HH). It is its own inverse."""
    p, q, r, t = blocks.unbind(1)
    return torch.stack([p + q + r + t, p - q + r - t, p + q - r - t, p - q - r + t], 1) / 2


def compute_dwt2(maps: Tensor) -> Tensor:
    """Return the Haar bands, (n, 4, h/2, w/2), of `maps`, (n, 1, h, w) (Eqs. 3 and 4)."""
    return apply_haar(nn.functional.pixel_unshuffle(maps, 2))


def compute_idwt2(bands: Tensor) -> Tensor:
    """Return the maps, (n, 1, h, w), whose Haar bands are `bands`, (n, 4, h/2, w/2) (Eq. 6)."""
    return nn.functional.pixel_shuffle(apply_haar(bands), 2)


class FeatureReconstruction(nn.Module):
    """FRM (Eqs. 3-7): filters each tile's own features, laid out as a square map.

        R(x) = flatten(IDWT2(DWT2(x) * D))      (..., n, d) -> (..., n, d)

    `*` is the element-wise product, or with `circular` each band's circular convolution.
    The modulation matrix D is (4, h/2, w/2), and starts where R is the identity.
    """

    def __init__(self, dim: int, circular: bool) -> None:
        super().__init__()
        self.side, self.circular = math.isqrt(dim), circular
        modulation = torch.full((4, self.side // 2, self.side // 2), float(not circular))
        modulation[:, 0, 0] = 1
        self.modulation = nn.Parameter(modulation)

    def forward(self, features: Tensor) -> Tensor:
        if self.circular:
            return self.apply_filter(features)
        # The product is linear, and mixes values only within a strip of two map rows. So filter
        # one strip's unit vectors, in all strips at once, and multiply the bag by the result.
        strip_size = 2 * self.side
        unit_vectors = torch.eye(strip_size, dtype=self.modulation.dtype, device=features.device)
        matrices = self.apply_filter(unit_vectors.repeat(1, self.side // 2)).unflatten(
            1, (-1, strip_size)
        )
        strips = features.unflatten(-1, (-1, strip_size))
        return torch.einsum("...si,iso->...so", strips, matrices).flatten(-2)

    def apply_filter(self, features: Tensor) -> Tensor:
        """Return R(`features`), computed directly."""
        bands = compute_dwt2(features.reshape(-1, 1, self.side, self.side))
        return compute_idwt2(self._modulate_bands(bands)).reshape_as(features)

    def _modulate_bands(self, bands: Tensor) -> Tensor:
        """Apply Eq. 5."""
        if not self.circular:
            return bands * self.modulation
        spectra = torch.fft.rfft2(bands.to(self.modulation)) * torch.fft.rfft2(self.modulation)
        convolved: Tensor = torch.fft.irfft2(spectra, bands.shape[-2:])
        return convolved


@dataclass(frozen=True)
class TileFeatures:
    """A bag's features F, (..., n, d), with the two operations that attention needs."""

    features: Tensor

    def compute_scores(self, probes: Tensor) -> Tensor:
        """Return `probes` F^T up to a constant per probe: (..., H, d) -> (..., H, n)."""
        return probes @ self.features.mT

    def pool_tiles(self, weights: Tensor) -> Tensor:
        """Return `weights` F, for rows of weights that sum to 1: (..., H, n) -> (..., H, d)."""
        return weights @ self.features


@dataclass(frozen=True)
class ReconstructedFeatures(TileFeatures):
    """F_r = features + output(hidden), never built: `output` acts on H rows rather than on n."""

    hidden: Tensor
    output: nn.Linear

    def compute_scores(self, probes: Tensor) -> Tensor:
        return super().compute_scores(probes) + probes @ self.output.weight @ self.hidden.mT

    def pool_tiles(self, weights: Tensor) -> Tensor:
        reconstructed: Tensor = self.output(weights @ self.hidden)
        return super().pool_tiles(weights) + reconstructed


class SfrmWt(nn.Module):
    """A Transformer block with the wavelet filter in place of self-attention. Tiles never mix.

    F_r = X + FFN(LN(R(LN(X))))     (..., n, d) -> (..., n, d)
    """

    def __init__(self, dim: int, hidden_dim: int, circular: bool, dropout: float) -> None:
        super().__init__()
        self.reconstruct = nn.Sequential(
            nn.LayerNorm(dim), FeatureReconstruction(dim, circular), nn.LayerNorm(dim)
        )
        self.expand = nn.Sequential(TileLinear(dim, hidden_dim), nn.GELU(), nn.Dropout(dropout))
        self.output = nn.Linear(hidden_dim, dim)

    def forward(self, features: Tensor) -> ReconstructedFeatures:
        return ReconstructedFeatures(features, self.expand(self.reconstruct(features)), self.output)

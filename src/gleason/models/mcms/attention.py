"""Multi-channel and multi-spatial attention (Yang and Xiao, 2021), for any CNN."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from gleason.errors import SettingsError

Merge = Literal["avg", "max"]
RATIOS = (16, 32, 64)
KERNELS = (3, 5, 7)


class MultiChannelAttention(nn.Module):
    """F_C: weights each channel by MLPs of several reduction ratios (MCMS, section 2.4.1).

        F_C = sigmoid(mean_r MLP_r(spatial mean of F) + max_r MLP_r(spatial max of F))

    (B, C, H, W) -> (B, C, 1, 1). With a single ratio this is CBAM's channel gate.
    """

    def __init__(self, channels: int, ratios: Sequence[int]) -> None:
        super().__init__()
        self.mlps = nn.ModuleList()
        for ratio in ratios:
            hidden_dim = max(1, channels // ratio)
            expand = nn.Linear(hidden_dim, channels)
            nn.init.zeros_(expand.weight)
            nn.init.zeros_(expand.bias)
            self.mlps.append(nn.Sequential(nn.Linear(channels, hidden_dim), nn.ReLU(), expand))

    def forward(self, features: Tensor) -> Tensor:
        pooled = torch.stack([features.mean((2, 3)), features.amax((2, 3))])
        mean_logits, max_logits = torch.stack([mlp(pooled) for mlp in self.mlps], 1).unbind()
        return (mean_logits.mean(0) + max_logits.amax(0)).sigmoid()[:, :, None, None]


class MultiSpatialAttention(nn.Module):
    """F_S: weights each location by gates of several kernel sizes (MCMS, section 2.4.2).

        M_k = BN(conv_k([channel max of F'; channel mean of F']))
        F_S = sigmoid(mean_k M_k), or sigmoid(max_k M_k)

    (B, C, H, W) -> (B, 1, H, W). With the single size 7 this is CBAM's spatial gate.
    """

    def __init__(self, kernels: Sequence[int], merge: Merge) -> None:
        super().__init__()
        if merge not in get_args(Merge) or any(size % 2 == 0 for size in kernels):
            raise SettingsError(
                "MCMS kernels must be odd and merge must be 'avg' or 'max'; "
                f"got kernels={kernels} and merge={merge!r}."
            )
        self.merge = merge
        self.branches = nn.ModuleList()
        for size in kernels:
            norm = nn.BatchNorm2d(1, momentum=0.01)
            nn.init.zeros_(norm.weight)
            convolution = nn.Conv2d(2, 1, size, padding=size // 2, bias=False)
            self.branches.append(nn.Sequential(convolution, norm))

    def forward(self, features: Tensor) -> Tensor:
        pooled = torch.stack([features.amax(1), features.mean(1)], 1)
        maps = torch.cat([branch(pooled) for branch in self.branches], 1)
        # The branches start tied, and `amax` shares the gradient among them.
        merged = maps.mean(1, keepdim=True) if self.merge == "avg" else maps.amax(1, keepdim=True)
        return merged.sigmoid()


class MCMS(nn.Module):
    """Channel attention, then spatial attention. With `ratios=[16], kernels=[7]` it is CBAM.

        F'  = F_C(F) * F        Eq. 1
        F'' = F_S(F') * F'      Eq. 2

    (B, C, H, W) -> (B, C, H, W). Both gates start at exactly 1/2.

    Args:
        channels: C.
        ratios: The reduction ratios of the channel gate's MLPs.
        kernels: The odd kernel sizes of the spatial gate's branches.
        merge: How the spatial branches are combined: "avg" or "max".

    Raises:
        SettingsError: If a kernel size is even, or `merge` is unknown.
    """

    def __init__(
        self,
        channels: int,
        ratios: Sequence[int] = RATIOS,
        kernels: Sequence[int] = KERNELS,
        merge: Merge = "avg",
    ) -> None:
        super().__init__()
        self.channel = MultiChannelAttention(channels, ratios)
        self.spatial = MultiSpatialAttention(kernels, merge)

    def forward(self, features: Tensor) -> Tensor:
        refined = features * self.channel(features)
        attended: Tensor = refined * self.spatial(refined)
        return attended

"""Feature standardisation, and the base class of the networks that use it."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from gleason.models.base import Example, Network, Task
from gleason.models.recipe import Settings

MAX_SAMPLED_SLIDES = 512
MIN_RELATIVE_STD = 0.01


def sample_evenly(training: Sequence[Example], count: int) -> Iterator[Example]:
    """Return at most `count` evenly spaced examples of `training`, read one at a time."""
    count = min(count, len(training))
    return (training[step * len(training) // count] for step in range(count))


def compute_inverse_std(variance: Tensor) -> Tensor:
    """Return 1 / sqrt(`variance`), capped so that a near-constant feature cannot dominate."""
    std = variance.clamp_min(0).sqrt()
    std = std.clamp_min(MIN_RELATIVE_STD * std.mean())
    return torch.where(std > 1e-6, 1 / std, 1)


class Standardise(nn.Module):
    """Gives each feature mean 0 and variance 1 over the training tiles; the identity until fitted.

    (..., D) -> (..., D).
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_dim))
        self.register_buffer("gain", torch.ones(feature_dim))

    def fit(self, training: Sequence[Example]) -> None:
        """Estimate the statistics on a sample of `training`, with equal weight for each slide."""
        sums = torch.zeros(2, len(self.mean), dtype=torch.float64)
        for bag, _ in sample_evenly(training, MAX_SAMPLED_SLIDES):
            moments = torch.stack(torch.var_mean(bag.tiles, 0, correction=0))
            variance, mean = moments.cpu().double()
            sums += torch.stack([mean, variance + mean**2])
        mean, mean_square = sums / min(MAX_SAMPLED_SLIDES, len(training))
        self.mean.copy_(mean)
        self.gain.copy_(compute_inverse_std(mean_square - mean**2))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.gain)


class FeatureSettings(Settings):
    """The settings that every network on features has."""

    standardise: bool = True


class FeatureNetwork(Network):
    """A network on features. Subclasses pass the tiles through `self.standardise`."""

    settings_type: ClassVar[type[Settings]] = FeatureSettings

    def __init__(self, task: Task, settings: FeatureSettings) -> None:
        super().__init__(task, settings)
        self.standardise = Standardise(task.width)
        self._fits_standardisation = settings.standardise

    def prepare(self, training: Sequence[Example]) -> None:
        if self._fits_standardisation:
            self.standardise.fit(training)

"""The raw output of one or more networks for one slide."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from gleason.arrays import Float32Array
from gleason.features.tileset import TileLayout
from gleason.models.base import Bag, Network
from gleason.results import TileMaps


@dataclass(frozen=True)
class Prediction:
    """Each network's logits, (networks, 6), and the networks' mean evidence and patterns."""

    logits: Float32Array
    layers: dict[str, Float32Array]
    patterns: Float32Array | None

    def to_tile_maps(self, layout: TileLayout | None) -> TileMaps | None:
        """Return the per-tile values at the positions in `layout`, or None without a layout."""
        return TileMaps(layout.coords, layout.side, self.layers, self.patterns) if layout else None


@torch.no_grad()
def predict_bag(networks: Sequence[Network], bag: Bag) -> Prediction:
    """Run each of `networks`, which must be in evaluation mode, on `bag`."""
    logits, evidence, patterns = [], [], []
    for network in networks:
        output = network(bag)  # `output.extras` can be as large as the bag, so it is not kept.
        logits.append(output.logits)
        evidence.append(output.evidence)
        patterns += [] if output.patterns is None else [output.patterns]
    return Prediction(
        torch.stack(logits).float().numpy(force=True),
        {name: _average_maps([layers[name] for layers in evidence]) for name in evidence[0]},
        _average_maps(patterns) if patterns else None,
    )


def _average_maps(maps: list[torch.Tensor]) -> Float32Array:
    """A tile is NaN only if no network scored it."""
    return torch.stack(maps).float().nanmean(0).numpy(force=True)

"""Collating the slides of a micro-batch into padded and masked tensors."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from gleason.models.base import Bag, Example, Network, Output, Target, compute_cross_entropy

# The limits on a micro-batch's tiles, padding included. A CPU gains only on small bags.
MAX_CPU_BATCH_TILES = 1024
MAX_GPU_BATCH_TILES = 32_768
BUCKET_BITS = 4
MIN_BUCKET_STEP = 8


def round_up_to_bucket(tile_count: int) -> int:
    """Round `tile_count` up to one of eight sizes between each power of two and the next."""
    step = max(MIN_BUCKET_STEP, 1 << max(0, tile_count.bit_length() - BUCKET_BITS))
    return tile_count + -tile_count % step


def pad_bags(bags: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Pad bags with zeros to the bucket size of the largest.

    Args:
        bags: B tensors of shape (N_i, ...).

    Returns:
        The padded bags, (B, N, ...), and a (B, N) mask that is true for padding.
    """
    first, size = bags[0], round_up_to_bucket(max(map(len, bags)))
    padded = first.new_zeros(len(bags), size, *first.shape[1:])
    padding = torch.ones(len(bags), size, dtype=torch.bool)
    for index, bag in enumerate(bags):
        padded[index, : len(bag)] = bag
        padding[index, : len(bag)] = False
    return padded, padding.to(first.device, non_blocking=True)


def mask_padding(values: Tensor, padding: Tensor | None, axis: int = -2) -> Tensor:
    """Set the padding in `values` to -inf, so that a softmax or a maximum ignores it.

    Args:
        values: (..., maps, N) if `axis` is -2, or (..., N, features) if it is -1.
        padding: (..., N), true for padding; or None if there is none.
        axis: The axis of `values` that `padding` lacks.
    """
    return values if padding is None else values.masked_fill(padding.unsqueeze(axis), -torch.inf)


def stack_distributions(examples: Sequence[Example]) -> Tensor:
    """Return the grade distributions of `examples`, (B, 6), on their bags' device."""
    return torch.stack([target.get_distribution(bag.tiles.device) for bag, target in examples])


class CollatingNetwork(Network):
    """A network whose training loss is a pure function of collated tensors.

    Attributes:
        supports_collation: False in a subclass that overrides `forward` or `loss` but not
            `compute_collated_loss`, which would then no longer agree with them.
    """

    supports_collation: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if vars(cls).keys() & {"forward", "loss", "compute_collated_loss"}:
            cls.supports_collation = "compute_collated_loss" in vars(cls)

    def collate(self, examples: Sequence[Example]) -> tuple[Tensor, ...]:
        """Return the arguments of `compute_collated_loss`, on the device of `examples`."""
        raise NotImplementedError

    def compute_collated_loss(self, distributions: Tensor, *inputs: Tensor) -> Tensor:
        """Return the summed loss of B slides, whose targets are `distributions`, (B, 6)."""
        raise NotImplementedError

    def compute_batch_loss(self, examples: Sequence[Example]) -> Tensor:
        if len(examples) == 1 or not self.supports_collation:
            return super().compute_batch_loss(examples)
        return self.compute_collated_loss(*self.collate(examples))


class PaddedNetwork(CollatingNetwork):
    """A network on features whose equations serve one bag and a padded batch alike."""

    def forward_tiles(self, tiles: Tensor, padding: Tensor | None) -> Output:
        """Predict from `tiles`, (N, D) or (B, N, D).

        Args:
            tiles: One bag, or a batch of padded bags.
            padding: For a batch, a (B, N) mask that is true for padding; otherwise None.

        Returns:
            For a batch, an output whose tensors have a leading axis of B, with no evidence.
        """
        raise NotImplementedError

    def compute_slide_losses(self, output: Output, distributions: Tensor) -> Tensor:
        """Return each slide's loss, (...,), against `distributions`, (..., 6)."""
        return compute_cross_entropy(output.logits, distributions)

    def forward(self, bag: Bag) -> Output:
        return self.forward_tiles(bag.tiles, None)

    def loss(self, output: Output, target: Target) -> Tensor:
        return self.compute_slide_losses(output, target.get_distribution(output.logits.device))

    def can_batch(self, examples: Sequence[Example]) -> bool:
        return fits_padded_batch(examples)

    def collate(self, examples: Sequence[Example]) -> tuple[Tensor, ...]:
        return stack_distributions(examples), *pad_bags([bag.tiles for bag, _ in examples])

    def compute_collated_loss(self, distributions: Tensor, *inputs: Tensor) -> Tensor:
        return self.compute_slide_losses(self.forward_tiles(*inputs), distributions).sum()


def fits_padded_batch(examples: Sequence[Example]) -> bool:
    """Return whether `examples`, padded to one size, are within their device's tile limit."""
    limit = MAX_CPU_BATCH_TILES if examples[0][0].tiles.is_cpu else MAX_GPU_BATCH_TILES
    return len(examples) * max(len(bag.tiles) for bag, _ in examples) <= limit

"""A CNN, with or without MCMS, that grades a slide from mosaics of its tiles."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache, cached_property

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from gleason.models.backbone import load_weights
from gleason.models.base import Bag, Example, Output, Target, Task, compute_cross_entropy
from gleason.models.batching import CollatingNetwork, stack_distributions
from gleason.models.layers.ordinal import compute_grade_logits, compute_ordinal_loss
from gleason.models.mcms.augmentation import (
    apply_random_dihedral,
    apply_stain_transform,
    sample_stain_transform,
)
from gleason.models.mcms.encoder import MosaicEncoder, MosaicSettings
from gleason.models.mcms.mosaic_grid import (
    assemble_mosaic,
    build_grid,
    split_into_slots,
    split_into_tiles,
)
from gleason.models.recipe import Recipe
from gleason.runtime.torch_device import get_gpu_memory_bytes

logger = logging.getLogger(__name__)

# With fewer slides, batch statistics would normalise away the differences between them.
MIN_BATCH_NORM_SLIDES = 3
GPU_ACTIVATION_FRACTION = 0.5


@dataclass(frozen=True)
class Mosaic:
    """uint8 `pixels`, (1, H, W, 3). The mean counts the slots where `grid` < `pooled_count`."""

    pixels: Tensor
    grid: Tensor
    pooled_count: int


class MosaicNetwork(CollatingNetwork):
    """Averages the class maps of a slide's mosaics (MCMS, sections 2.2 and 2.3).

    With `all_tissue`, every tile is on some mosaic, and white padding is left out of the mean.
    Without, it is the paper's one mosaic of the darkest tiles, including its padding.

    Attributes:
        compiled: If set, replaces `reader` in eval mode.
    """

    settings_type = MosaicSettings
    recipe = Recipe(
        epochs=10,
        batch=4,
        learning_rate=1e-4,
        weight_decay=0,
        warmup_factor=10,
        weighted_sampling=False,
        mixed_precision=True,
    )

    def __init__(self, task: Task, settings: MosaicSettings) -> None:
        super().__init__(task, settings)
        self.settings = settings
        self.reader = MosaicEncoder(settings)
        self.compiled: Callable[[Tensor], tuple[Tensor, Tensor]] | None = None

    @property
    def pretrained_backbone(self) -> str | None:
        repository: str | None = self.reader.backbone.pretrained_cfg.get("hf_hub_id")
        return repository if self.settings.pretrained else None

    def load_backbone(self, weights: Mapping[str, Tensor]) -> None:
        load_weights(self.reader.backbone, weights)

    def forward(self, bag: Bag) -> Output:
        side, tile_maps = self._get_map_side(bag.tiles.shape[1]), []
        mosaics = list(self._build_mosaics(bag))
        outputs = self._encode_mosaics([mosaic.pixels for mosaic in mosaics])
        for mosaic, maps_and_gate in zip(mosaics, outputs, strict=True):
            layers = [split_into_tiles(each.float(), mosaic.grid, side) for each in maps_and_gate]
            tile_maps.append(torch.cat(layers, 1)[: mosaic.pooled_count])
        maps = torch.cat(tile_maps)
        scores = maps[:, :-1].mean((0, 2, 3))
        evidence = {} if self.training else self._compute_evidence(maps, len(bag.tiles))
        logits = scores if self.settings.loss == "ce" else compute_grade_logits(scores.sigmoid())
        return Output(logits, evidence, extras={"scores": scores})

    def loss(self, output: Output, target: Target) -> Tensor:
        scores = output.extras["scores"]
        return self._compute_slide_losses(scores, target.get_distribution(scores.device))

    def can_batch(self, examples: Sequence[Example]) -> bool:
        """Only the paper's mosaics share a pass, because only they all have one shape."""
        pixel_count = self.settings.tiles * examples[0][0].tiles.shape[1] ** 2
        max_slides = 1 if self.settings.all_tissue else self._get_max_mosaics(pixel_count)
        if self.settings.batch_norm == "batch" and max_slides < MIN_BATCH_NORM_SLIDES:
            _warn_of_frozen_batch_norm(max_slides)
        return len(examples) <= max_slides

    def collate(self, examples: Sequence[Example]) -> tuple[Tensor, ...]:
        """Return the distributions and, for each mosaic of a slide, pixels and pooling weights."""
        slides = [list(self._build_mosaics(bag)) for bag, _ in examples]
        slot_count = sum(mosaic.pooled_count for mosaic in slides[0])
        inputs = []
        for mosaics in zip(*slides, strict=True):
            pixels = torch.cat([mosaic.pixels for mosaic in mosaics])
            weights = torch.stack([mosaic.grid < mosaic.pooled_count for mosaic in mosaics])
            inputs += [pixels, (weights / slot_count).to(pixels.device, non_blocking=True)]
        return stack_distributions(examples), *inputs

    def compute_collated_loss(self, distributions: Tensor, *inputs: Tensor) -> Tensor:
        mosaics, slot_weights = inputs[::2], inputs[1::2]
        side = self._get_map_side(mosaics[0].shape[1] // slot_weights[0].shape[1])
        trains_norms = self._trains_batch_norm(len(distributions))
        with self.reader.use_batch_statistics() if trains_norms else nullcontext():
            outputs = self._encode_mosaics(mosaics)
        weighted_scores = [
            split_into_slots(maps.float(), weights.shape[1:], side).mean((3, 4))
            * weights.view(len(weights), -1, 1)
            for (maps, _), weights in zip(outputs, slot_weights, strict=True)
        ]
        scores = torch.cat(weighted_scores, 1).sum(1)
        return self._compute_slide_losses(scores, distributions).sum()

    def _compute_slide_losses(self, scores: Tensor, distributions: Tensor) -> Tensor:
        if self.settings.loss == "ce":
            return compute_cross_entropy(scores, distributions)
        return compute_ordinal_loss(scores, distributions)

    def _trains_batch_norm(self, slide_count: int) -> bool:
        is_requested = self.training and self.settings.batch_norm == "batch"
        return is_requested and slide_count >= MIN_BATCH_NORM_SLIDES

    def _build_mosaics(self, bag: Bag) -> Iterator[Mosaic]:
        """Yield the slide's mosaics, augmented in training mode."""
        settings, tiles = self.settings, bag.tiles
        rng = None if bag.seed is None else torch.Generator().manual_seed(bag.seed)
        stain_transform = None
        if self.training and settings.stain_augmentation:
            stain_transform = sample_stain_transform(settings.stain_augmentation, rng)
        if not settings.all_tissue:
            tiles = tiles[: settings.tiles]
        for group in tiles.tensor_split(math.ceil(len(tiles) / settings.tiles)):
            grid = build_grid(len(group) if settings.all_tissue else settings.tiles)
            if stain_transform is not None:
                group = apply_stain_transform(group, stain_transform)
            if self.training:
                # With every tile already oriented at random, reorienting the grid is equivalent
                # to reorienting the mosaic.
                group = torch.stack([apply_random_dihedral(tile, rng) for tile in group])
                grid = apply_random_dihedral(grid, rng)
            pooled_count = len(group) if settings.all_tissue else grid.numel()
            yield Mosaic(assemble_mosaic(group, grid), grid, pooled_count)

    def _encode_mosaics(self, mosaics: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Return the class maps and the gate of each of a slide's `mosaics`."""
        if not self.training and self.compiled is not None:
            return list(map(self.compiled, mosaics))
        checkpointed_count = 0
        if torch.is_grad_enabled() and len(mosaics) > 1:
            # Earlier mosaics are recomputed in the backward pass, which bounds the memory.
            checkpointed_count = len(mosaics) - self._get_max_mosaics(mosaics[0].numel() // 3)
        return [
            checkpoint(self.reader, pixels, use_reentrant=False)
            if index < checkpointed_count
            else self.reader(pixels)
            for index, pixels in enumerate(mosaics)
        ]

    def _get_max_mosaics(self, pixel_count: int) -> int:
        """Return how many mosaics of `pixel_count` pixels may keep their activations at once."""
        return self.settings.max_mosaics or max(1, self._max_pixels // pixel_count)

    @cached_property
    def _max_pixels(self) -> int:
        if not (total_bytes := get_gpu_memory_bytes(self.reader.mean.device)):
            return 0
        return int(GPU_ACTIVATION_FRACTION * total_bytes / self.reader.measure_bytes_per_pixel())

    def _get_map_side(self, tile_size: int) -> int:
        reduction: int = self.reader.backbone.feature_info[-1]["reduction"]
        return math.ceil(tile_size / reduction)

    def _compute_evidence(self, maps: Tensor, tile_count: int) -> dict[str, Tensor]:
        """Return the log-odds of cancer at each location, and the gate; NaN for omitted tiles."""
        included_count = tile_count if self.settings.all_tissue else self.settings.tiles
        maps = maps.detach()[: min(tile_count, included_count)]
        maps = F.pad(maps, (0, 0, 0, 0, 0, 0, 0, tile_count - len(maps)), value=torch.nan)
        activation = maps[:, 0]
        if self.settings.loss == "ce":
            activation = maps[:, 1:-1].logsumexp(1) - maps[:, 0]
        gate = {"gate": maps[:, -1]} if self.reader.attention else {}
        return {"activation": activation, **gate}


@cache
def _warn_of_frozen_batch_norm(max_slides: int) -> None:
    logger.warning(
        "BatchNorm statistics stay frozen: batch_norm='batch' needs %d slides in a forward pass, "
        "and the limit is %d. Set all_tissue=false, and raise max_mosaics if memory allows.",
        MIN_BATCH_NORM_SLIDES,
        max_slides,
    )

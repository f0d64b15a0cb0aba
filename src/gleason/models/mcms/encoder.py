"""The CNN that turns mosaics into class maps, and its settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from gleason.grades import GRADES
from gleason.models.backbone import (
    PROBE_SIZE,
    attach,
    build_backbone,
    freeze_stages,
    list_stage_names,
)
from gleason.models.mcms.attention import KERNELS, RATIOS, Merge
from gleason.models.recipe import Settings

BatchNormMode = Literal["frozen", "batch"]


class MosaicSettings(Settings):
    """The settings of a mosaic network. docs/methods.md describes each."""

    # Only a plain name is allowed, because timm would fetch "hf-hub:..." over the network.
    backbone: str = Field("resnet50.tv_in1k", pattern=r"^\w[\w.-]*$")
    pretrained: bool = True
    frozen: int = Field(2, ge=0)
    stages: tuple[str, ...] | None = None
    ratios: tuple[Annotated[int, Field(ge=1)], ...] = Field(RATIOS, min_length=1)
    kernels: tuple[Annotated[int, Field(ge=1, le=99)], ...] = Field(KERNELS, min_length=1)
    merge: Merge = "avg"
    tiles: int = Field(36, ge=1, le=1024)
    all_tissue: bool = True
    loss: Literal["ordinal", "ce"] = "ordinal"
    stain_augmentation: float = Field(0.15, ge=0, lt=1)
    # Omitted from dumps at their defaults, because a run's name hashes the dump.
    batch_norm: BatchNormMode = Field("frozen", exclude_if=lambda value: value == "frozen")
    max_mosaics: int | None = Field(None, ge=1, exclude_if=lambda value: value is None)


class MosaicEncoder(nn.Module):
    """The CNN, its attention and its head, in a form that can be traced and compiled.

    uint8 (B, H, W, 3) -> class maps (B, K, h, w) and the last spatial gate (B, 1, h', w'), which
    is 1 without attention. The head is linear, so the maps' mean is the head of the mean feature.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, settings: MosaicSettings) -> None:
        super().__init__()
        self.backbone = build_backbone(settings.backbone)
        freeze_stages(self.backbone, settings.frozen)
        stages = settings.stages
        if stages is None:
            stages = tuple(list_stage_names(self.backbone)[-2:])
        self.attention = attach(
            self.backbone, stages, settings.ratios, settings.kernels, settings.merge
        )
        output_count = len(GRADES) - (settings.loss == "ordinal")
        self.head = nn.Conv2d(self.backbone.head_hidden_size, output_count, 1)
        for name in ("mean", "std"):
            values = torch.tensor(self.backbone.pretrained_cfg[name])
            self.register_buffer(name, 255 * values.view(3, 1, 1))
        self._batch_norms = [each for each in self.modules() if isinstance(each, nn.BatchNorm2d)]
        self.train()

    def forward(self, mosaics: Tensor) -> tuple[Tensor, Tensor]:
        # The permuted pixels are channels-last, so every convolution runs in that layout.
        images = (mosaics.permute(0, 3, 1, 2).float() - self.mean) / self.std
        gates: list[Tensor] = []
        with ExitStack() as hooks:
            for mcms in self.attention:
                hook = mcms.spatial.register_forward_hook(lambda _, __, gate: gates.append(gate))
                hooks.enter_context(hook)
            maps = self.head(self.backbone(images))
        return maps, gates[-1] if gates else torch.ones_like(maps[:, :1])

    def train(self, mode: bool = True) -> Self:
        """Set the mode, except that BatchNorm uses its running statistics in both."""
        super().train(mode)
        for norm in self._batch_norms:
            norm.eval()
        return self

    @contextmanager
    def use_batch_statistics(self) -> Iterator[None]:
        """Put the BatchNorm layers of the unfrozen stages in training mode, within the context."""
        with ExitStack() as restore:
            for norm in self._batch_norms:
                restore.callback(norm.eval)
                norm.train(norm.weight.requires_grad)
            yield

    def measure_bytes_per_pixel(self) -> float:
        """Return the activation memory that training keeps per pixel, under current autocast."""

        def measure_saved_bytes(batch_size: int) -> int:
            saved: dict[int, Tensor] = {}
            shape = (batch_size, PROBE_SIZE, PROBE_SIZE, 3)
            with torch.autograd.graph.saved_tensors_hooks(
                lambda tensor: saved.update({tensor.data_ptr(): tensor.detach()}), lambda _: _
            ):
                self(self.mean.new_zeros(shape, dtype=torch.uint8))
            return sum(tensor.nbytes for tensor in saved.values())

        # The difference cancels the weights, which are saved too.
        return (measure_saved_bytes(2) - measure_saved_bytes(1)) / PROBE_SIZE**2

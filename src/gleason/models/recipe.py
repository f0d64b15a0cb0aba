"""The base of all settings, and the settings of training."""

import math
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """Immutable, validated user settings. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Recipe(Settings):
    """The optimiser, the learning-rate schedule and the stopping rule.

    Attributes:
        epochs: The maximum number of epochs in each stage.
        max_steps: If set, a stage has only as many epochs as it needs to reach this many steps.
        batch: The number of slides that an optimiser step averages.
        warmup_factor: Divides the first epoch's learning rate. 1 disables the warm-up.
        weighted_sampling: Sample with replacement so that each grade is equally likely.
        validation_share: The fraction of a fold's training slides that is held out.
        keep: Which epoch's weights to keep: the best by validation loss or QWK, or the last.
        patience: Stop after this many epochs without a better validation result.
        min_epochs: Never stop early before this many epochs.
        mixed_precision: True trains under bfloat16 autocast where the hardware supports it.
            "tiles" uses bfloat16 only on a CPU, in `TileLinear` layers.
    """

    epochs: int = Field(15, ge=1)
    # Omitted from dumps while unset, because a run's name hashes the dump.
    max_steps: int | None = Field(None, ge=1, exclude_if=lambda value: value is None)
    batch: int = Field(1, ge=1)
    optimiser: Literal["adam", "adamw", "radam"] = "adam"
    learning_rate: float = Field(2e-4, gt=0)
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = Field(1e-4, ge=0)
    schedule: Literal["constant", "cosine"] = "cosine"
    warmup_factor: float = Field(1, ge=1)
    weighted_sampling: bool = True
    validation_share: float = Field(0.1, ge=0, lt=1)
    keep: Literal["loss", "qwk", "last"] = "last"
    patience: int | None = Field(None, ge=1)
    min_epochs: int = Field(0, ge=0)
    mixed_precision: bool | Literal["tiles"] = "tiles"

    def limit_epochs(self, slide_count: int) -> Self:
        """Return a copy whose `epochs` respects `max_steps` for `slide_count` training slides."""
        if self.max_steps is None:
            return self
        steps_per_epoch = max(1, math.ceil(slide_count / self.batch))
        epochs = min(self.epochs, math.ceil(self.max_steps / steps_per_epoch))
        return self.model_copy(update={"epochs": epochs})

    def get_learning_rate(self, epoch: int) -> float:
        """Return the learning rate of the zero-based `epoch` (MCMS, section 3.2.2).

        The cosine starts after the warm-up epoch, if there is one.
        """
        warmup_epochs = int(self.warmup_factor > 1)
        if epoch < warmup_epochs:
            return self.learning_rate / self.warmup_factor
        if self.schedule == "constant":
            return self.learning_rate
        angle = math.pi * (epoch - warmup_epochs) / (self.epochs - warmup_epochs)
        return self.learning_rate * (1 + math.cos(angle)) / 2

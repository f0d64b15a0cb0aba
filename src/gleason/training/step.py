"""One optimiser step: micro-batches, accumulated gradients and the update."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gleason.models.base import Example, Network, ParameterGroup
from gleason.models.recipe import Recipe
from gleason.runtime.torch_device import has_bfloat16, seed_torch
from gleason.training.distributed import DistributedContext


class StepRunner:
    """Runs the optimiser steps of one stage.

    Args:
        stage: The network to train, on `device`.
        recipe: The optimiser's settings and the precision.
        device: The device of `stage`.
        distributed: The processes whose gradients are summed.
    """

    def __init__(
        self, stage: Network, recipe: Recipe, device: torch.device, distributed: DistributedContext
    ) -> None:
        self.stage, self._device, self._distributed = stage, device, distributed
        self._groups = stage.get_parameter_groups()
        self._optimiser = build_optimiser(self._groups, recipe)
        self._parameters = [
            parameter for group in self._optimiser.param_groups for parameter in group["params"]
        ]
        self._uses_autocast = recipe.mixed_precision is True and has_bfloat16(device)
        self._loss_sum = torch.zeros((), device=device)

    def get_optimiser_state(self) -> dict[str, Any]:
        """Return the optimiser's state dictionary."""
        return self._optimiser.state_dict()

    def load_optimiser_state(self, state: dict[str, Any]) -> None:
        """Load the moments in `state`. The groups' options stay, as they depend on the device."""
        self._optimiser.load_state_dict(self.get_optimiser_state() | {"state": state["state"]})

    def start_epoch(self, learning_rate: float) -> None:
        """Enter training mode, set the schedule's `learning_rate` and reset the loss sum."""
        self.stage.train()
        for options, group in zip(self._optimiser.param_groups, self._groups, strict=True):
            options["lr"] = learning_rate * group.learning_rate_scale
        self._loss_sum.zero_()

    def get_loss_sum(self) -> float:
        """Return the sum of this process's slides' losses in this epoch."""
        return self._loss_sum.item()

    def run_step(self, examples: Iterable[Example], batch_size: int) -> None:
        """Update the parameters once.

        Args:
            examples: This process's slides of the batch. Each micro-batch is seeded by the
                `Bag.seed` of its first slide.
            batch_size: The number of slides in the batch, over all processes.
        """
        for micro_batch in self._split_micro_batches(examples):
            if (seed := micro_batch[0][0].seed) is not None:
                seed_torch(seed, self._device)
            self._accumulate_gradients(micro_batch, batch_size)
        self._distributed.all_reduce_gradients(self._parameters)
        self._update_parameters()

    def enter_autocast(self) -> torch.autocast:
        """Return the autocast context of the recipe's precision."""
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_autocast)

    def _split_micro_batches(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        micro_batch: list[Example] = []
        for example in examples:
            if micro_batch and not self._can_batch([*micro_batch, example]):
                yield micro_batch
                micro_batch = []
            micro_batch.append(example)
        if micro_batch:
            yield micro_batch

    def _can_batch(self, examples: Sequence[Example]) -> bool:
        with self.enter_autocast():  # A network's memory use depends on the precision.
            return self.stage.can_batch(examples)

    def _accumulate_gradients(self, micro_batch: Sequence[Example], batch_size: int) -> None:
        with self.enter_autocast():
            loss = self.stage.compute_batch_loss(micro_batch)
        self._backpropagate_loss(loss, batch_size)

    def _backpropagate_loss(self, loss: Tensor, batch_size: int) -> None:
        (loss / batch_size).backward()
        self._loss_sum += loss.detach()

    def _update_parameters(self) -> None:
        self._optimiser.step()
        self._optimiser.zero_grad()


def build_optimiser(groups: Sequence[ParameterGroup], recipe: Recipe) -> torch.optim.Optimizer:
    """Build the optimiser of `recipe` for `groups`, in its fastest implementation."""
    options = [
        {
            "params": list(group.parameters),
            "lr": recipe.learning_rate * group.learning_rate_scale,
            "weight_decay": recipe.weight_decay * group.weight_decay_scale,
        }
        for group in groups
    ]
    if recipe.optimiser == "radam":
        return torch.optim.RAdam(options, betas=recipe.betas, foreach=True)
    optimiser_type = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
    return optimiser_type(options, betas=recipe.betas, fused=True)

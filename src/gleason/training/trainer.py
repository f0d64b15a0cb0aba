"""The training loop that every method shares.

Each slide's random numbers are seeded by its fold, stage, epoch and index in the epoch, so a
resumed run takes the same steps as an uninterrupted one.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from gleason.errors import ModelError
from gleason.evaluation.metrics import compute_quadratic_kappa
from gleason.grades import decide_grade
from gleason.models.base import Network
from gleason.models.layers.tile_linear import enable_bfloat16_tile_layers
from gleason.models.recipe import Recipe
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.torch_device import has_bfloat16
from gleason.training.checkpoint import Checkpoint, save_state
from gleason.training.dataset import BagDataset
from gleason.training.distributed import DistributedContext
from gleason.training.step import StepRunner

# The minimum interval between checkpoints. A shorter epoch can be faster than saving it.
CHECKPOINT_SECONDS = 5


@dataclass
class Trainer:
    """Trains a network on one fold.

    Attributes:
        recipe: The optimiser, schedule and stopping rule.
        training: The slides to train on.
        validation: The slides that are scored after each epoch. It may be empty.
        device: The device of the network and both datasets.
        seed: The entropy of every random draw.
        distributed: The processes that share each batch.
        report_progress: Called after each step with the fraction done and the epoch's name.
    """

    recipe: Recipe
    training: BagDataset
    validation: BagDataset
    device: torch.device
    seed: tuple[int, ...]
    distributed: DistributedContext
    report_progress: ProgressCallback

    def __post_init__(self) -> None:
        self.recipe = self.recipe.limit_epochs(len(self.training))

    def fit(self, network: Network, state: Checkpoint, path: Path) -> Checkpoint:
        """Train each stage of a network in turn.

        Args:
            network: The network, which already holds `state.weights` if there are any.
            state: Where to start.
            path: The file that checkpoints are written to.

        Returns:
            The final state, with the history of every epoch.

        Raises:
            ModelError: If the training loss is not finite.
        """
        stages, saved_at = network.stages(), time.monotonic()
        on_cpu = self.device.type == "cpu"
        if self.recipe.mixed_precision == "tiles" and on_cpu and has_bfloat16(self.device):
            enable_bfloat16_tile_layers(network)
        while state.stage < len(stages):
            runner = StepRunner(stages[state.stage], self.recipe, self.device, self.distributed)
            if state.optimiser:
                runner.load_optimiser_state(state.optimiser)
            while not self._is_stage_finished(state):
                loss = self._train_epoch(runner, state, len(stages))
                self.distributed.broadcast_buffers(network)
                self._record_epoch(network, runner, state, loss)
                is_due = time.monotonic() - saved_at >= CHECKPOINT_SECONDS
                if is_due and self.distributed.is_main_process:
                    state.weights = network.state_dict()
                    state.optimiser = runner.get_optimiser_state()
                    save_state(path, vars(state))
                    saved_at = time.monotonic()
            network.zero_grad()
            if state.best:
                network.load_state_dict(state.best)
            state = Checkpoint(stage=state.stage + 1, history=state.history)
        return state

    def _is_stage_finished(self, state: Checkpoint) -> bool:
        recipe = self.recipe
        stalled = state.best and state.epoch - state.best_epoch > (recipe.patience or math.inf)
        return state.epoch >= recipe.epochs or bool(stalled and state.epoch >= recipe.min_epochs)

    def _train_epoch(self, runner: StepRunner, state: Checkpoint, stage_count: int) -> float:
        """Train for one epoch, and return the mean loss per slide."""
        recipe, rng = self.recipe, np.random.default_rng([*self.seed, state.stage, state.epoch])
        indices = self._sample_indices(rng)
        seeds = rng.integers(1 << 62, size=len(indices)).tolist()
        batches = [
            range(len(indices))[start : start + recipe.batch]
            for start in range(0, len(indices), recipe.batch)
        ]
        shards = [self.distributed.shard_items(batch) for batch in batches]
        draws = [draw for shard in shards for draw in shard]
        loaded = self.training.stream(
            (indices[draw] for draw in draws), augmented=(seeds[draw] % 2 == 1 for draw in draws)
        )
        examples = (
            (replace(bag, seed=seeds[draw]), target)
            for draw, (bag, target) in zip(draws, loaded, strict=True)
        )
        epoch_name = f"epoch {state.epoch + 1}"
        runner.start_epoch(recipe.get_learning_rate(state.epoch))
        for step, (batch, shard) in enumerate(zip(batches, shards, strict=True), 1):
            runner.run_step(islice(examples, len(shard)), len(batch))
            stage_fraction = (state.epoch + step / len(batches)) / recipe.epochs
            self.report_progress((state.stage + stage_fraction) / stage_count, epoch_name)
        mean_loss = sum(self.distributed.gather_items([runner.get_loss_sum()])) / len(indices)
        if not math.isfinite(mean_loss):
            raise ModelError(
                f"Training diverged in {epoch_name}: the loss is {mean_loss}. "
                f"Lower the recipe's learning_rate, which is {recipe.learning_rate:g}."
            )
        return mean_loss

    def _sample_indices(self, rng: np.random.Generator) -> list[int]:
        grades = [entry.label.grade for entry in self.training.entries]
        if not self.recipe.weighted_sampling:
            return list(map(int, rng.permutation(len(grades))))
        counts = Counter(grades)
        probabilities = [1 / (len(counts) * counts[grade]) for grade in grades]
        return list(map(int, rng.choice(len(grades), len(grades), p=probabilities)))

    def _record_epoch(
        self, network: Network, runner: StepRunner, state: Checkpoint, training_loss: float
    ) -> None:
        """Validate, append to the history, and copy the weights if they are the best so far."""
        loss, qwk = self._validate_stage(runner) if self.validation else (None, None)
        if loss is not None and self.recipe.keep != "last":
            cost = (loss,) if self.recipe.keep == "loss" else (-(qwk or 0), loss)
            if cost < state.best_cost:
                state.best = {name: each.clone() for name, each in network.state_dict().items()}
                state.best_cost, state.best_epoch = cost, state.epoch
        state.epoch += 1
        state.history.append(
            {"stage": state.stage, "epoch": state.epoch, "training_loss": training_loss}
            | {"validation_loss": loss, "validation_qwk": qwk}
        )

    @torch.no_grad()
    def _validate_stage(self, runner: StepRunner) -> tuple[float, float | None]:
        """Return the mean validation loss and the QWK."""
        stage, outputs = runner.stage.eval(), []
        indices = self.distributed.shard_items(range(len(self.validation)))
        for bag, target in self.validation.stream(indices):
            with runner.enter_autocast():
                output = stage(bag)
                loss = stage.loss(output, target)
            outputs.append((loss, target.grade, output.logits.float().softmax(0)))
        # Values are read back only now, so that a GPU is not synchronised after each slide.
        results = [
            (loss.item(), grade, decide_grade(probabilities.tolist()))
            for loss, grade, probabilities in outputs
        ]
        losses, true_grades, predicted_grades = zip(
            *self.distributed.gather_items(results), strict=True
        )
        return sum(losses) / len(losses), compute_quadratic_kappa(true_grades, predicted_grades)

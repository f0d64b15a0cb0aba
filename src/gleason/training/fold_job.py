"""The job that trains one fold and predicts its held-out slides."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from gleason.errors import ModelError
from gleason.inference.prediction import Prediction, predict_bag
from gleason.models.base import Network
from gleason.models.recipe import Recipe
from gleason.models.serialisation import ModelSpec, read_model_tensors
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.resources import WorkerResources
from gleason.runtime.torch_device import configure_torch_device, seed_torch
from gleason.runtime.weights import fetch_weights, find_weight_files
from gleason.training.checkpoint import Checkpoint, Weights, load_state, save_state
from gleason.training.dataset import BagDataset
from gleason.training.distributed import DistributedContext
from gleason.training.manifest import SlideEntry
from gleason.training.trainer import Trainer


@dataclass(frozen=True)
class FoldResult:
    """A trained fold. `held_out` has the predictions for its validation and test slides, by id."""

    weights: Weights
    history: list[dict[str, float | None]]
    held_out: dict[str, Prediction]


@dataclass(frozen=True, kw_only=True)
class FoldJob:
    """Trains fold `index`, resuming from `checkpoint_directory` and saving its result there.

    `cache_bytes` limits the bags that stay in memory. `initial_weights` is the model file to
    fine-tune, with the name of the fold in it.
    """

    index: int
    spec: ModelSpec
    recipe: Recipe
    seed: int
    training: Sequence[SlideEntry]
    validation: Sequence[SlideEntry]
    test: Sequence[SlideEntry]
    checkpoint_directory: Path
    cache_bytes: int
    initial_weights: tuple[Path, str] | None = None
    distributed: DistributedContext = field(default_factory=DistributedContext)

    @property
    def is_finished(self) -> bool:
        return self._result_path.exists()

    @property
    def _result_path(self) -> Path:
        return self.checkpoint_directory / f"fold{self.index}-result.pt"

    @property
    def _checkpoint_path(self) -> Path:
        return self.checkpoint_directory / f"fold{self.index}-progress.pt"

    def load_result(self) -> FoldResult:
        """Read the result of the finished job. Raises `ModelError` if the file is corrupt."""
        state = load_state(self._result_path)
        held_out = {slide: _unpack_prediction(item) for slide, item in state["held_out"].items()}
        return FoldResult(state["weights"], state["history"], held_out)

    def run(self, resources: WorkerResources, report_progress: ProgressCallback) -> None:
        """Train the fold on `resources`, and save its result.

        Raises:
            ModelError: Training diverged, or a checkpoint is corrupt.
        """
        device = configure_torch_device(resources)
        training = BagDataset(self.training, device, self.cache_bytes * 9 // 10)
        validation = BagDataset(self.validation, device, self.cache_bytes // 10)
        checkpoint = Checkpoint.read(self._checkpoint_path)
        network = self._build_network(checkpoint, training, device)
        trainer = Trainer(
            recipe=self.recipe,
            training=training,
            validation=validation,
            device=device,
            seed=(self.seed, self.index),
            distributed=self.distributed,
            report_progress=lambda fraction, note: report_progress(
                fraction, f"fold {self.index + 1}, {note}"
            ),
        )
        history = trainer.fit(network, checkpoint, self._checkpoint_path).history
        held_out = self._predict_held_out(network.eval(), device)
        if self.distributed.is_main_process:
            result = {"weights": network.state_dict(), "history": history, "held_out": held_out}
            save_state(self._result_path, result)
            self._checkpoint_path.unlink(missing_ok=True)

    def handle_crash(self) -> None:
        """Raise `ModelError`: a run cannot finish without this fold."""
        raise ModelError(
            f"The process of fold {self.index + 1} was killed, possibly for lack of memory. "
            "Run the same command to resume from its last epoch."
        )

    def _build_network(
        self, checkpoint: Checkpoint, training: BagDataset, device: torch.device
    ) -> Network:
        seed_torch(int(np.random.default_rng([self.seed, self.index]).integers(1 << 62)), device)
        parent_weights = None
        if self.initial_weights:
            path, part_name = self.initial_weights
            parent_weights = read_model_tensors(path)[part_name]
        network = self.spec.build(parent_weights).to(device)
        if checkpoint.weights:
            network.load_state_dict(checkpoint.weights)
        elif parent_weights and network.stages():
            network.prepare_fine_tuning(training)
        else:
            if repository := network.pretrained_backbone:
                network.load_backbone(load_file(find_weight_files(fetch_weights(repository))[0]))
            network.prepare(training)
        return network

    def _predict_held_out(self, network: Network, device: torch.device) -> dict[str, Weights]:
        entries = self.distributed.shard_items([*self.validation, *self.test])
        examples = BagDataset(entries, device, 0).stream(range(len(entries)))
        predictions = [
            (entry.label.slide_id, _pack_prediction(predict_bag([network], bag)))
            for entry, (bag, _) in zip(entries, examples, strict=True)
        ]
        return dict(self.distributed.gather_items(predictions))


def _pack_prediction(prediction: Prediction) -> Weights:
    """Only the first evidence layer is kept, as one value per tile."""
    arrays = {"logits": prediction.logits, "patterns": prediction.patterns}
    for name, layer in list(prediction.layers.items())[:1]:
        arrays[name] = layer.reshape(len(layer), -1).mean(1)
    return {name: torch.from_numpy(array) for name, array in arrays.items() if array is not None}


def _unpack_prediction(tensors: Weights) -> Prediction:
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    logits, patterns = arrays.pop("logits"), arrays.pop("patterns", None)
    return Prediction(logits, arrays, patterns)

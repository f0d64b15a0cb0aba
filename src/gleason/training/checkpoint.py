"""A fold's training state on disk, from which an interrupted run resumes."""

import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from gleason.errors import ModelError
from gleason.files import write_bytes

Weights = dict[str, Tensor]


@dataclass
class Checkpoint:
    """The state of training between two epochs. The field names are the keys of its file.

    Attributes:
        stage: The index of the stage to run next.
        epoch: The index of that stage's next epoch.
        weights: The network's state dictionary.
        optimiser: The optimiser's state dictionary.
        best: The weights with the best validation result so far in this stage, if any.
        best_epoch: The index of the epoch that gave `best`.
        best_cost: Its validation result, as a tuple in which lower is better.
        history: The losses and QWK of each finished epoch.
    """

    stage: int = 0
    epoch: int = 0
    weights: Weights = field(default_factory=dict)
    optimiser: dict[str, Any] = field(default_factory=dict)
    best: Weights = field(default_factory=dict)
    best_epoch: int = 0
    best_cost: tuple[float, ...] = (math.inf,)
    history: list[dict[str, float | None]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Return the checkpoint at `path`, or the initial state if there is no such file.

        Raises:
            ModelError: If the file is damaged.
        """
        return cls(**load_state(path)) if path.exists() else cls()


def save_state(path: Path, state: dict[str, Any]) -> None:
    """Write `state`, which holds tensors and built-in values, to `path` atomically."""
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_bytes(path, buffer.getbuffer())


def load_state(path: Path) -> dict[str, Any]:
    """Read the state at `path` onto the CPU, without executing anything in the file.

    Raises:
        ModelError: If the file is damaged.
    """
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The archive reader and the unpickler each raise several types.
        raise ModelError(f"{path}: is damaged. Delete it, and run the command again.") from error
    return state

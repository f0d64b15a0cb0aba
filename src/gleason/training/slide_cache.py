"""An on-disk cache of small arrays derived from one slide, shared by all folds."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gleason.files import compute_value_digest, write_bytes


@dataclass(frozen=True)
class SlideCache:
    """Stores each array as a .npy file in `directory`."""

    directory: Path

    def get_or_compute(self, key: str, compute: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Return the array stored under `key`, first storing `compute()` if there is none."""
        path = self.directory / f"{compute_value_digest(key)}.npy"
        if path.exists():
            return np.asarray(np.load(path, allow_pickle=False))
        values, buffer = compute(), io.BytesIO()
        np.save(buffer, values)
        write_bytes(path, buffer.getbuffer())
        return values

"""The model file: every fold's weights in one safetensors file, described by its metadata."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gleason.errors import ModelError
from gleason.features.fingerprint import Fingerprint
from gleason.files import write_bytes
from gleason.grades import Specimen
from gleason.models.migration import migrate_v1_info, migrate_v1_weights
from gleason.models.recipe import Settings
from gleason.models.registry import find_method
from gleason.results import ModelCard

if TYPE_CHECKING:
    from gleason.models.base import Network

FORMAT_VERSION = 2
MODEL_FILE_NAME = "model.safetensors"

Arrays = Mapping[str, NDArray[Any]]


class ModelSpec(Settings):
    """The arguments that build a network.

    Attributes:
        method: A name in the method registry.
        settings: The fields of the network's `settings_type`.
        width: The feature dimension, or 3 for pixels.
        specimen: The specimen type, which selects the Gleason rules.
    """

    method: str
    settings: dict[str, Any]
    width: int = Field(ge=1)
    specimen: Specimen

    def build(self, weights: Arrays | None = None) -> "Network":
        """Return the network, with `weights` as its state dictionary if they are given.

        Raises:
            SettingsError: `method` is not registered.
            RuntimeError: The keys or shapes of `weights` do not match the network.
        """
        import torch

        from gleason.models.base import Task

        network_class = find_method(self.method).import_network_class()
        settings = network_class.settings_type(**self.settings)
        network = network_class(Task(self.width, self.specimen), settings)
        if weights is not None:
            network.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
        return network


class ModelInfo(Settings):
    """A model file's metadata. The field names are part of the file format.

    Attributes:
        blueprint: The network of every fold.
        recipe: The fields of the `Recipe` that trained it.
        fingerprint: The features or pixels that it expects.
        calibration: The fields of its `Calibration`.
        minimum_area: The area, in tiles, above which a pattern counts towards the score.
        grades_seen: The grades in the training labels.
        training_slides: The content hashes of the training slides.
        folds: The number of networks.
        split: A description of the folds, which names no slide, centre or file.
        validation: Out-of-fold metrics by name.
        synthetic: Whether it was trained on synthetic slides.
        run: A digest of the training data and settings.
        provenance: The software versions and options of the training run.
        parent: The model that was fine-tuned. Its tensors are in the parts named `parent/...`.
        grade_weights: For each grade, the weight of this model's probability against `parent`'s.
    """

    blueprint: ModelSpec
    recipe: dict[str, Any]
    fingerprint: Fingerprint
    calibration: dict[str, Any]
    minimum_area: float
    grades_seen: tuple[int, ...]
    training_slides: tuple[str, ...]
    folds: int = Field(ge=1)
    split: str
    validation: dict[str, float | None]
    synthetic: bool
    run: str
    provenance: dict[str, Any] = Field(default_factory=dict)
    parent: "ModelInfo | None" = None
    grade_weights: tuple[float, ...] = ()

    def to_card(self) -> ModelCard:
        """Return the summary of the model that reports show."""
        return ModelCard(
            method=self.blueprint.method,
            digest=self.run,
            inputs=str(self.fingerprint),
            specimen=self.blueprint.specimen,
            training_slides=len(self.training_slides),
            folds=self.folds,
            split=self.split,
            validation=self.validation,
            grades_seen=self.grades_seen,
            coverage=self.calibration["coverage"],
            synthetic=self.synthetic,
        )


def write_model(path: Path, info: ModelInfo, parts: Mapping[str, Arrays]) -> None:
    """Write a model file atomically.

    Args:
        path: The file to write.
        info: The metadata.
        parts: Tensors by part name (`fold0`, `fold1`, ..., `familiarity`), which has no dot.
    """
    arrays = {
        f"{part_name}.{name}": np.asarray(array, order="C")
        for part_name, part in parts.items()
        for name, array in part.items()
    }
    info_json = info.model_dump_json()
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "gleason": info_json,
        "sha256": compute_arrays_digest(info_json, arrays),
    }
    write_bytes(path, save(arrays, metadata))


def read_model_info(path: Path) -> ModelInfo:
    """Return the metadata of the model file `path`, migrated to `FORMAT_VERSION`.

    Raises:
        ModelError: The file is missing, damaged, of a newer format or not a gleason model.
    """
    with _open_model_file(path) as file:
        info = json.loads(file.metadata()["gleason"])
        if _get_format_version(file) == 1:
            info = migrate_v1_info(info)
        return ModelInfo.model_validate(info)


def read_model_tensors(path: Path) -> dict[str, dict[str, NDArray[Any]]]:
    """Return the tensors of the model file `path` by part name, migrated to `FORMAT_VERSION`.

    Raises:
        ModelError: As for `read_model_info`, or the checksum does not match.
    """
    with _open_model_file(path) as file:
        metadata = file.metadata()
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if compute_arrays_digest(metadata["gleason"], arrays) != metadata["sha256"]:
            raise ModelError(f"{path}: is damaged; its checksum is wrong. Copy it again.")
        parts: dict[str, dict[str, NDArray[Any]]] = {}
        for key, array in arrays.items():
            part_name, _, name = key.partition(".")
            parts.setdefault(part_name, {})[name] = array
        if _get_format_version(file) == 1:
            method = json.loads(metadata["gleason"])["blueprint"]["method"]
            fold_names = [name for name in parts if name.startswith("fold")]
            parts |= {name: migrate_v1_weights(method, parts[name]) for name in fold_names}
        return parts


def compute_arrays_digest(text: str, arrays: Arrays) -> str:
    """Return the hexadecimal SHA-256 of `text` and of the names and bytes of `arrays`."""
    digest = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].data)
    return digest.hexdigest()


def _get_format_version(file: Any) -> int:
    return int(file.metadata()["format_version"])


@contextmanager
def _open_model_file(path: Path) -> Iterator[Any]:
    """Open `path` with safetensors, and convert parsing errors in the block to `ModelError`."""
    remedy = "Give the model.safetensors that `gleason train` wrote."
    if not path.is_file():
        raise ModelError(f"{path}: no such file. {remedy}")
    try:
        with safe_open(path, "numpy") as file:
            if "gleason" not in (file.metadata() or {}):
                raise ModelError(f"{path}: holds weights, but is not a gleason model. {remedy}")
            if (version := _get_format_version(file)) > FORMAT_VERSION:
                raise ModelError(
                    f"{path}: was written by a later gleason (format_version={version}; this "
                    f"release reads up to {FORMAT_VERSION}). Upgrade to use it."
                )
            yield file
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: is damaged, or is not a gleason model. {remedy}") from error

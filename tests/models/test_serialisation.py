import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from gleason.errors import ModelError
from gleason.models.serialisation import (
    FORMAT_VERSION,
    read_model_info,
    read_model_tensors,
    write_model,
)

RELEASED_MODEL = Path(__file__).parents[1] / "golden" / "models" / "pattern-mil.safetensors"


def copy_with_metadata(destination, **overrides):
    with safe_open(RELEASED_MODEL, "numpy") as file:
        save_file(load_file(RELEASED_MODEL), destination, file.metadata() | overrides)
    return destination


def test_write_model_round_trips_a_migrated_model_and_its_parent(tmp_path):
    parent, parts = read_model_info(RELEASED_MODEL), read_model_tensors(RELEASED_MODEL)
    info = parent.model_copy(update={"parent": parent, "grade_weights": (1, 0, 0, 1, 1, 1)})
    parts |= {f"parent/{name}": part for name, part in parts.items()}
    write_model(tmp_path / "model.safetensors", info, parts)
    assert read_model_info(tmp_path / "model.safetensors").model_dump() == info.model_dump()
    np.testing.assert_equal(read_model_tensors(tmp_path / "model.safetensors"), parts)


@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda data: data[: len(data) // 2], id="truncated"),
        pytest.param(lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], id="flipped bit"),
        pytest.param(lambda data: b"", id="empty"),
    ],
)
def test_read_model_tensors_rejects_damaged_file(tmp_path, corrupt):
    (tmp_path / "model.safetensors").write_bytes(corrupt(RELEASED_MODEL.read_bytes()))
    with pytest.raises(ModelError, match=r"model\.safetensors: is damaged"):
        read_model_tensors(tmp_path / "model.safetensors")


def test_read_model_info_rejects_other_safetensors_file(tmp_path):
    save_file({"weight": np.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match="not a gleason model"):
        read_model_info(tmp_path / "model.safetensors")


def test_read_model_info_rejects_newer_format(tmp_path):
    version = str(FORMAT_VERSION + 1)
    with pytest.raises(ModelError, match=f"format_version={version}.*Upgrade"):
        read_model_info(copy_with_metadata(tmp_path / "model.safetensors", format_version=version))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (
            "2 folds, stratified by grade. No fold uses 2 slides: S24.1, S24.2.",
            "2 folds, stratified by grade. No fold uses 2 slides.",
        ),
        (
            "2 folds, each testing on one centre (Oslo (N), Bern). No fold uses 1 slide: a (1).",
            "2 folds, each testing on one centre. No fold uses 1 slide.",
        ),
        (
            "One split, as given in smith.csv and checked for leaks.",
            "One split, as given in a file and checked for leaks.",
        ),
        (
            "One split, as given in the label table and checked for leaks.",
            "One split, as given in the label table and checked for leaks.",
        ),
    ],
)
def test_read_model_info_redacts_names_from_version_1_split(tmp_path, stored, expected):
    with safe_open(RELEASED_MODEL, "numpy") as file:
        info = json.loads(file.metadata()["gleason"]) | {"split": stored}
    path = copy_with_metadata(tmp_path / "model.safetensors", gleason=json.dumps(info))
    assert read_model_info(path).split == expected

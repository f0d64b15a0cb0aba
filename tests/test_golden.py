"""Files written by release 0.2.0 open, and give the same grades."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from starlette.testclient import TestClient

import gleason
from gleason.features.io.loading import read_tiles
from gleason.inference.ensemble import Ensemble
from gleason.models.base import Bag
from gleason.models.serialisation import ModelSpec
from gleason.runtime.resources import WorkerResources
from gleason.viewer.app import build_app
from gleason.viewer.graded_directory import GradedDirectory

GOLDEN = Path(__file__).with_name("golden")
EXPECTED_GRADES = json.loads((GOLDEN / "expected_grades.json").read_bytes())
LARGE_NETWORKS = json.loads((GOLDEN / "large_networks.json").read_bytes())


@pytest.fixture
def golden_copy(tmp_path):
    return shutil.copytree(GOLDEN, tmp_path / "golden")


def generate_weights(name, shape):
    """Reproduce the tensor from which the stored logits were computed."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) > 1:
        return np.asarray(values / np.sqrt(np.prod(shape[1:])), np.float32)
    is_gain = name.endswith(("weight", "running_var", "gain", "std"))
    return np.asarray(is_gain + values / 4, np.float32)


@pytest.mark.parametrize("method", EXPECTED_GRADES)
def test_released_model_gives_released_grades(method):
    ensemble = Ensemble(
        GOLDEN / "models" / f"{method}.safetensors", "biopsy", WorkerResources("cpu", 1)
    )
    for slide_id, expected in EXPECTED_GRADES[method].items():
        grade, _ = ensemble.grade(slide_id, read_tiles(GOLDEN / "features" / f"{slide_id}.h5"), "")
        assert grade.isup_grade == expected["isup_grade"]
        assert grade.gleason_score == expected["gleason_score"]
        assert grade.probabilities == pytest.approx(expected["probabilities"], abs=1e-4)
        for name, value in (expected["measurements"] or {}).items():
            assert getattr(grade.measurements, name) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("method", LARGE_NETWORKS)
def test_released_tensor_layout_gives_released_logits(method):
    stored, rng = LARGE_NETWORKS[method], np.random.RandomState(0)
    weights = {name: generate_weights(name, shape) for name, shape in stored["shapes"].items()}
    if method == "mcms":
        tiles = rng.randint(0, 256, (3, 32, 32, 3)).astype(np.uint8)
    else:
        tiles = rng.normal(size=(20, 16)).astype(np.float32)
    output = ModelSpec(**stored["blueprint"]).build(weights).eval()(Bag(torch.from_numpy(tiles)))
    assert output.logits.tolist() == pytest.approx(stored["logits"], abs=1e-3)


def test_released_model_grades_a_raw_slide(tmp_path):
    (grade,) = gleason.grade(
        GOLDEN / "slides",
        model=GOLDEN / "models" / "linear.safetensors",
        encoder=str(GOLDEN / "encoder"),
        out=tmp_path,
    )
    expected = EXPECTED_GRADES["linear"]["new2"]
    # The encoder runs in bfloat16 on CPUs that support it.
    assert grade.probabilities == pytest.approx(expected["probabilities"], abs=0.1)


def test_released_run_is_reopened_without_retraining(golden_copy):
    cohort, model = golden_copy / "cohort", Path("run", "model.safetensors")
    run = gleason.train(
        cohort / "labels.csv",
        features=cohort / "bags",
        method="linear",
        folds=2,
        out=golden_copy / "run",
    )
    assert run.qwk == json.loads((GOLDEN / "run" / "metrics.json").read_bytes())["qwk"]
    assert (golden_copy / model).read_bytes() == (GOLDEN / model).read_bytes()


def test_released_graded_directory_opens_with_its_corrections(golden_copy):
    app = build_app(GradedDirectory(golden_copy / "graded"), "token")
    client = TestClient(app, base_url="http://127.0.0.1/token")
    worklist = {
        row["id"]: (row["case"], row["grade"], row["reading"])
        for row in client.get("/worklist").json()
    }
    assert worklist == {"new0": ("A", 0, None), "new1": ("B", 3, "2"), "new2": ("B", 4, "4")}
    assert client.get("/slides/new2/").json()["image"]["mpp"] == 0.5

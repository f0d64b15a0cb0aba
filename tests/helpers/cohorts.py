"""Small cohorts and encoders that the tests make for themselves."""

import csv
import json
import os

import numpy as np

from gleason.errors import DownloadError
from gleason.grades import GleasonScore

SYNTHETIC_SCORES = [GleasonScore(0, 0), GleasonScore(3, 3), GleasonScore(5, 5)]


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def save_encoder(directory, architecture="test_resnet", size=64, seed=0):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    directory.mkdir(exist_ok=True)
    save_file(timm.create_model(architecture).state_dict(), directory / "model.safetensors")
    preprocessing = {"input_size": [3, size, size], "mean": [0.5] * 3, "std": [0.25] * 3}
    metadata = preprocessing | {"classifier": "fc", "num_classes": 1000}
    config = {"architecture": architecture, "pretrained_cfg": metadata}
    (directory / "config.json").write_text(json.dumps(config))
    return directory


def skip_outside_ci(reason):
    """Skip the test for a missing requirement. CI provides them all, so there it fails."""
    import pytest

    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_published_encoder(name):
    """Return the encoder. Only a failed download skips the test."""
    from gleason.features.encoders.encoder import resolve_encoder

    try:
        return resolve_encoder(name)
    except DownloadError as error:
        skip_outside_ci(str(error))


def write_synthetic_cohort(directory, count=12):
    from gleason.slides.synthetic import draw_biopsy

    rows = []
    for index in range(count):
        score = SYNTHETIC_SCORES[index % len(SYNTHETIC_SCORES)]
        draw_biopsy(directory / "slides" / f"core{index:02}.tiff", score, index, length_mm=0.6)
        rows.append({"slide_id": f"core{index:02}", "gleason_score": score, "patient_id": index})
    write_rows(directory / "labels.csv", rows)
    return directory


def write_bags(directory, count=36, width=16, seed=0, tiles=(3, 12)):
    """Feature g is raised in every tile of a slide of grade g."""
    rng = np.random.default_rng(seed)
    (directory / "bags").mkdir(parents=True)
    rows = []
    for index in range(count):
        bag = rng.normal(size=(rng.integers(*tiles), width)).astype(np.float32)
        bag[:, index % 6] += 6
        np.save(directory / "bags" / f"s{index:02}.npy", bag)
        rows.append({"slide_id": f"s{index:02}", "isup_grade": index % 6, "patient_id": index})
    write_rows(directory / "labels.csv", rows)
    return directory


def train_on_bags(cohort, out, **options):
    import gleason

    defaults = {"method": "mean-pool", "folds": 2, "epochs": 2, "features": cohort / "bags"}
    return gleason.train(cohort / "labels.csv", out=out, **defaults | options)


def read_fold_weights(path):
    from safetensors.numpy import load_file

    return {name: array for name, array in load_file(path).items() if name.startswith("fold")}


def load_test_ensemble(path):
    from gleason.inference.ensemble import Ensemble
    from gleason.runtime.resources import WorkerResources

    return Ensemble(path, "biopsy", WorkerResources("cpu", 1))

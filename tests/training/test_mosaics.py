"""Mosaic methods through the same loop, model file and grader, on a small backbone."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import gleason
from gleason.features.io.loading import read_tiles
from gleason.inference.bags import build_bag
from gleason.inference.ensemble import Ensemble
from gleason.inference.prediction import predict_bag
from gleason.models.serialisation import ModelSpec, read_model_info, read_model_tensors
from gleason.reports.figures.hotspots import select_hotspots
from gleason.reports.figures.layers import build_layers
from gleason.runtime.resources import WorkerResources
from gleason.slides.pyramid import write_pyramid
from tests.helpers.cohorts import read_fold_weights

CONFIG = """
method = "mcms"
folds = 1
epochs = 2
device = "cpu"
[network]
backbone = "test_resnet"
pretrained = false
tiles = 4
frozen = 1
[recipe]
batch = 3
mixed_precision = false
"""


@pytest.fixture(scope="module")
def mosaic_directory(synthetic_cohort, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mosaics")
    (directory / "run.toml").write_text(CONFIG)
    gleason.extract(
        synthetic_cohort / "slides", out=directory / "tiles", encoder="pixels", tile_size=64
    )
    return directory


def train_mosaics(synthetic_cohort, mosaic_directory, name, **options):
    options |= {
        "features": mosaic_directory / "tiles",
        "config": mosaic_directory / "run.toml",
        "out": mosaic_directory / name,
    }
    return gleason.train(synthetic_cohort / "labels.csv", **options)


def test_compiled_mosaic_inference_matches_eager(synthetic_cohort, mosaic_directory):
    model = train_mosaics(synthetic_cohort, mosaic_directory, "one").model
    bag = build_bag(read_tiles(mosaic_directory / "tiles" / "core01.h5"), torch.device("cpu"))
    eager = predict_bag(
        [read_model_info(model).blueprint.build(read_model_tensors(model)["fold0"]).eval()], bag
    )
    networks = Ensemble(model, "biopsy", WorkerResources("cpu", 2)).networks
    compiled = predict_bag(networks, bag)
    assert networks[0].compiled is not None
    np.testing.assert_allclose(*(np.exp(p.logits) for p in (compiled, eager)), atol=0.02)
    assert compiled.layers["activation"].shape == (len(bag.tiles), 2, 2)


def test_fixed_mosaic_reports_its_tissue_fraction(synthetic_cohort, mosaic_directory):
    model = train_mosaics(
        synthetic_cohort, mosaic_directory, "fixed", network={"all_tissue": False}
    ).model
    (grade,) = gleason.grade(
        synthetic_cohort / "slides" / "core01.tiff", model=model, out=mosaic_directory / "graded"
    )
    tissue = read_tiles(mosaic_directory / "tiles" / "core01.h5").layout.tissue
    assert f"the mosaic holds {tissue[:4].sum() / tissue.sum():.0%} of the tissue" in grade.message


def test_torchrun_with_two_processes_matches_one_process(synthetic_cohort, mosaic_directory):
    """The weights differ by under a hundredth of the distance that training moved them."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    verb = [
        "-m",
        "gleason",
        "train",
        synthetic_cohort / "labels.csv",
        "--features",
        mosaic_directory / "tiles",
    ]
    options = ["--config", mosaic_directory / "run.toml", "--out", mosaic_directory / "two"]
    subprocess.run([*torchrun, *loopback, *verb, *options], check=True, timeout=300)
    one, two, other = (
        np.concatenate([w.ravel() for _, w in sorted(read_fold_weights(path).items())])
        for path in (
            train_mosaics(synthetic_cohort, mosaic_directory, "one").model,
            mosaic_directory / "two" / "model.safetensors",
            train_mosaics(
                synthetic_cohort, mosaic_directory, "untrained", recipe={"learning_rate": 1e-12}
            ).model,
        )
    )
    assert np.linalg.norm(two - one) < 0.01 * np.linalg.norm(other - one)


def test_mosaic_map_locates_marker_in_far_corner(tmp_path):
    image = np.random.default_rng(0).normal((225, 150, 200), 12, (2100, 3000, 3)).clip(0, 255)
    is_nucleus = np.random.default_rng(1).random((525, 750)) < 0.15
    image[np.kron(is_nucleus, np.ones((4, 4), bool))] = (120, 70, 160)
    image[1960:2010, 2870:2920] = (110, 40, 140)
    write_pyramid(tmp_path / "marked.tiff", image.astype(np.uint8), 1.94)
    gleason.extract(tmp_path / "marked.tiff", out=tmp_path / "tiles", encoder="pixels")
    tiles = read_tiles(tmp_path / "tiles" / "marked.h5")
    settings = {"backbone": "test_resnet"}
    network = ModelSpec(method="mcms", settings=settings, width=3, specimen="biopsy").build().eval()

    def compute_darkness(mosaic):
        cells = torch.nn.functional.avg_pool2d(-mosaic[..., :1].permute(0, 3, 1, 2).float(), 32)
        return cells.expand(-1, 5, -1, -1), cells

    network.compiled = compute_darkness
    maps = predict_bag([network], build_bag(tiles, torch.device("cpu"))).to_tile_maps(tiles.layout)
    spot = select_hotspots(maps, build_layers(maps)[0])[0]
    assert len(tiles.values) > 36
    assert (spot.x, spot.y) == pytest.approx((2895, 1985), abs=32)

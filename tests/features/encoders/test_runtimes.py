"""Each encoder runtime, against the publisher's model in fp32."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from gleason.features.encoders.encoder import resolve_encoder
from gleason.features.encoders.gpu import BATCH, GpuRuntime
from gleason.features.encoders.network import TileNetwork
from gleason.features.encoders.runtimes import CpuRuntime
from gleason.runtime.resources import find_devices
from gleason.slides.discovery import find_slides
from gleason.slides.opening import open_slide
from gleason.slides.segmentation.tissue import find_tissue
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles
from tests.helpers.cohorts import require_published_encoder


def read_sample_tiles(path, count):
    with open_slide(find_slides([path])[0]) as slide:
        plan = plan_tiles(slide, find_tissue(slide), TilingConfig())
        side = round(plan.side)
        coords = plan.coords[:: max(1, len(plan) // count)][:count]
        return [slide.read(x, y, side, side, (side, side)) for x, y in coords]


@pytest.fixture(scope="module")
def tiles(synthetic_cohort):
    return [
        tile
        for path in sorted((synthetic_cohort / "slides").iterdir())[:3]
        for tile in read_sample_tiles(path, 3)
    ]


def resize_tile(tile, size):
    return np.array(Image.fromarray(tile).resize((size, size), Image.Resampling.BILINEAR))


def normalise_tiles(tiles, size=224, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    pixels = (np.stack([resize_tile(tile, size) for tile in tiles]) / 255 - mean) / std
    return torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)


def encode_tiles(runtime, tiles):
    rows = {}
    resized = [resize_tile(tile, runtime.size) if runtime.size else tile for tile in tiles]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda item: runtime.add(rows, *item), enumerate(resized)))
    runtime.finish(rows)
    return np.stack([rows[index] for index in range(len(tiles))])


def compute_centred_cosine(features, reference):
    reference = reference.numpy(force=True)
    actual, expected = features - reference.mean(0), reference - reference.mean(0)
    norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return ((actual * expected).sum(1) / norms).mean()


@torch.no_grad()
def encode_with_timm_resnet50(tiles):
    directory = require_published_encoder("resnet50").directory
    model = timm.create_model(f"local-dir:{directory}", True, features_only=True, out_indices=[3])
    return model.eval()(normalise_tiles(tiles))[0].mean((2, 3))


@pytest.mark.network
@pytest.mark.slow
@pytest.mark.parametrize(("precision", "min_cosine"), [("int8", 0.98), ("float", 0.995)])
def test_default_encoder_matches_timm_on_real_tissue(real_data, precision, min_cosine):
    tiles = read_sample_tiles(real_data / "panda" / "006f6aa35a78965c92fffd1fbd53a058.tiff", 24)
    features = encode_tiles(CpuRuntime(require_published_encoder("resnet50"), precision, 2), tiles)
    assert compute_centred_cosine(features, encode_with_timm_resnet50(tiles)) >= min_cosine


@pytest.mark.network
@pytest.mark.slow
def test_int8_matches_timm_on_synthetic_tissue(tiles):
    features = encode_tiles(CpuRuntime(require_published_encoder("resnet50"), "int8", 2), tiles)
    assert features.shape == (len(tiles), 1024)
    assert compute_centred_cosine(features, encode_with_timm_resnet50(tiles)) >= 0.97


@pytest.mark.network
@pytest.mark.slow
def test_cpu_runtime_gives_timm_pooled_features(tiles):
    encoder = require_published_encoder("timm/resnet18.a1_in1k")
    model = timm.create_model(f"local-dir:{encoder.directory}", True, num_classes=0).eval()
    features = encode_tiles(CpuRuntime(encoder, "float", 2), tiles)
    assert compute_centred_cosine(features, model(normalise_tiles(tiles))) >= 0.995


@pytest.mark.network
@pytest.mark.slow
def test_cpu_runtime_gives_transformers_class_token(tiles):
    transformers = pytest.importorskip("transformers")
    encoder = require_published_encoder("facebook/dinov2-small")
    model = transformers.AutoModel.from_pretrained(encoder.directory).eval()
    with torch.no_grad():
        reference = model(pixel_values=normalise_tiles(tiles)).last_hidden_state[:, 0]
    assert (
        compute_centred_cosine(encode_tiles(CpuRuntime(encoder, "float", 2), tiles), reference)
        >= 0.995
    )


def test_gpu_runtime_matches_pillow_resizing(tiles, tiny_encoder):
    """Without a GPU, the same code runs on the CPU."""
    repeated_tiles = (tiles * BATCH)[: BATCH + 5]
    model = timm.create_model(f"local-dir:{tiny_encoder}", True, num_classes=0).eval()
    runtime = GpuRuntime(TileNetwork(resolve_encoder(tiny_encoder)), find_devices("auto")[0])
    reference = model(normalise_tiles(repeated_tiles, 64, 0.5, 0.25))
    assert compute_centred_cosine(encode_tiles(runtime, repeated_tiles), reference) >= 0.995

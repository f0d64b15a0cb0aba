"""Extraction and mosaic training on a GPU, with synthetic slides and random weights.

Extraction is compared with the bare float16 network, whose input is already on the GPU, and with
a CLAM-style DataLoader loop. The whole run includes starting workers and loading the encoder. The
steady rate is measured between the 25th and the 90th percentile of the slides' finishing times.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import openslide
import tifffile
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.utils.data import DataLoader, Dataset

import gleason
from benchmarks.fidelity import compute_centred_cosines
from benchmarks.mosaics import measure_seconds
from benchmarks.timing import link_copies, print_header, print_row
from benchmarks.training import time_epochs
from gleason.features.encoders.presets import IMAGENET, PRESETS
from gleason.features.io.loading import read_tiles
from gleason.grades import GleasonScore
from gleason.runtime.resources import count_usable_cores
from gleason.slides.pyramid import write_pyramid
from gleason.slides.synthetic import draw_biopsy
from tests.helpers.networks import build_network

ARCHITECTURES = {"resnet50": "resnet50", "uni2": "vit_giant_patch14_224"}
MEAN, STD = IMAGENET
BARE_BATCH_SIZE = 256


class TileDataset(Dataset):
    def __init__(self, path, coords):
        self.slide, self.coords = openslide.OpenSlide(path), coords

    def __len__(self):
        return len(self.coords)

    def __getitem__(self, index):
        tile = self.slide.read_region(self.coords[index], 0, (256, 256)).convert("RGB")
        pixels = torch.tensor(np.asarray(tile.resize((224, 224), Image.Resampling.BILINEAR)))
        return ((pixels / 255 - torch.tensor(MEAN)) / torch.tensor(STD)).permute(2, 0, 1)


@torch.inference_mode()
def extract_with_plain_loop(model, path, coords, device):
    """Use CLAM's settings: a loader of 8 workers for each slide, batches of 256, and float32."""
    worker_count = min(8, count_usable_cores())
    loader = DataLoader(TileDataset(path, coords), 256, num_workers=worker_count, pin_memory=True)
    return torch.cat([model(batch.to(device, non_blocking=True)).cpu() for batch in loader]).numpy()


def write_slide(directory, core_count):
    """Write a slide of `core_count` copies of one 5 mm core, and return its path."""
    core, path = directory / "core.tiff", directory / f"cores{core_count}.tiff"
    if not core.exists():
        draw_biopsy(core, GleasonScore(4, 3), 0, length_mm=5)
    if not path.exists():
        write_pyramid(path, np.tile(tifffile.imread(core), (core_count, 1, 1)), 0.5)
    return path


def write_encoder(directory, name, device):
    """Save a preset's architecture with random weights, and return the model on `device`."""
    preset = PRESETS[name]
    options = dict(preset.timm_options)
    if preset.swiglu:
        options |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    with device:
        model = timm.create_model(ARCHITECTURES[name], num_classes=0, **options).eval()
    directory.mkdir()
    save_file(model.state_dict(), directory / "model.safetensors")
    preprocessing = {"input_size": [3, 224, 224], "mean": MEAN, "std": STD, "num_classes": 0}
    config = {"architecture": ARCHITECTURES[name], "pretrained_cfg": preprocessing}
    (directory / "config.json").write_text(json.dumps(config))
    if preset.pooling == "layer3":
        model.layer4 = torch.nn.Identity()
    return model


@torch.inference_mode()
def measure_bare_rate(model, device):
    """Return tiles per second in float16, channels-last. This converts `model` in place."""
    options = {"dtype": torch.float16, "memory_format": torch.channels_last}
    images = torch.randn(BARE_BATCH_SIZE, 3, 224, 224, device=device).to(**options)
    model.to(**options)
    return BARE_BATCH_SIZE / 5 / measure_seconds(lambda: model(images), device, 5)


def measure_extraction(directory, encoder, slide, slide_count, device):
    """Return one slide's tiles, and the whole run's and the steady tiles per second."""
    slides = link_copies([slide], slide_count, directory / f"slides-{slide.stem}")
    output_directory, started = directory / f"features-{slide.stem}", time.perf_counter()
    gleason.extract(
        slides, out=output_directory, encoder=encoder, device=device.type, precision="float"
    )
    seconds, tiles = time.perf_counter() - started, read_tiles(output_directory / "0.h5")
    finish_times = sorted(path.stat().st_mtime for path in output_directory.glob("*.h5"))
    assert len(finish_times) == slide_count
    first, last = slide_count // 4, slide_count * 9 // 10
    steady_rate = len(tiles.values) * (last - first) / (finish_times[last] - finish_times[first])
    return tiles, len(tiles.values) * slide_count / seconds, steady_rate


def report_extraction(slide_directory, name, cohorts, device):
    """Print a row for each (core count, slide count) of `cohorts`."""
    with tempfile.TemporaryDirectory() as scratch:
        directory, rows = Path(scratch), []
        model = write_encoder(directory / "encoder", name, device)
        for core_count, slide_count in cohorts:
            slide, encoder = write_slide(slide_directory, core_count), f"{name}={scratch}/encoder"
            tiles, *rates = measure_extraction(directory, encoder, slide, slide_count, device)
            coords = tiles.layout.coords.tolist()
            reference = extract_with_plain_loop(model, slide, coords[:256], device)
            cosine = compute_centred_cosines(tiles.values[:256], reference).mean()
            started = time.perf_counter()
            extract_with_plain_loop(model, slide, coords, device)
            plain_rate = len(coords) / (time.perf_counter() - started)
            rows.append((slide_count, len(coords), rates, plain_rate, f"{cosine:.4f}"))
        bare_rate = measure_bare_rate(model, device)
    for slide_count, tile_count, rates, *others in rows:
        cells = [f"{rate:,.0f} ({rate / bare_rate:.0%})" for rate in rates]
        print_row(name, slide_count, tile_count, bare_rate, *cells, *others)


def report_mosaic_epochs(slide_directory, device, slide_count=96):
    """Time whole epochs from files, with no slide cached, so that decoding is included."""
    with tempfile.TemporaryDirectory() as scratch:
        slides = [write_slide(slide_directory, core_count) for core_count in (1, 2, 3, 4)]
        gleason.extract(slides, out=scratch, encoder="pixels")
        paths = sorted(Path(scratch).glob("*.h5"))
        tile_count = statistics.mean(len(read_tiles(path).values) for path in paths)
        print_header("Method", "Slides", "Mean tiles", "Milliseconds a slide", "Start-up (s)")
        for method in ("mcms", "mcms-paper"):
            network, cohort = build_network(method, 3), paths * (slide_count // len(paths))
            first, later = time_epochs(
                network, cohort, device, 2, cache_bytes=0, batch=4 if method == "mcms" else 15
            )
            print_row(method, len(cohort), tile_count, 1000 * later / len(cohort), first - later)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=400, help="biopsies for ResNet50")
    slide_count, device = parser.parse_args().slides, torch.device("cuda")
    card = torch.cuda.get_device_name()
    print(f"{card}, {count_usable_cores()} cores, PyTorch {torch.__version__}")
    rate_columns = "Bare network (tiles/s)", "Whole run", "Steady", "Plain loop"
    print_header("Encoder", "Slides", "Tiles each", *rate_columns, "Centred cosine")
    with tempfile.TemporaryDirectory() as scratch:
        cohorts = [(3, slide_count), (30, slide_count // 10)]
        report_extraction(Path(scratch), "resnet50", cohorts, device)
        report_extraction(Path(scratch), "uni2", [(3, slide_count // 8)], device)
        report_mosaic_epochs(Path(scratch), device)


if __name__ == "__main__":
    main()

"""Measure the centred cosine similarity of a slide's features to an independent reference.

The reference is timm's ResNet50 in fp32, on tiles that OpenSlide reads and Pillow resizes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import openslide
import timm
import torch
from PIL import Image

import gleason
from benchmarks.timing import print_header, print_row
from gleason.features.encoders.presets import IMAGENET
from gleason.features.io.loading import read_tiles


@torch.no_grad()
def compute_reference_features(path, layout):
    model = timm.create_model("resnet50.tv_in1k", True, features_only=True, out_indices=[3]).eval()
    slide, side, features = openslide.OpenSlide(path), round(layout.side), []
    for corner in layout.coords.tolist():
        tile = slide.read_region(corner, 0, (side, side)).convert("RGB")
        pixels = np.asarray(tile.resize((224, 224), Image.Resampling.BILINEAR)) / 255
        batch = torch.tensor((pixels - IMAGENET.mean) / IMAGENET.std).float().permute(2, 0, 1)[None]
        features.append(model(batch)[0].mean((0, 2, 3)).numpy())
    return np.stack(features)


def compute_centred_cosines(features, reference):
    actual, expected = features - reference.mean(0), reference - reference.mean(0)
    return (
        (actual * expected).sum(1)
        / np.linalg.norm(actual, axis=1)
        / np.linalg.norm(expected, axis=1)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path, help="a slide scanned at about 0.5 um/px")
    slide = parser.parse_args().slide
    print_header("Precision", "Tiles", "Mean", "Lowest")
    for precision in ("int8", "float"):
        with tempfile.TemporaryDirectory() as output_directory:
            gleason.extract(
                slide, out=output_directory, precision=precision, stain_normalisation="off"
            )
            tiles = read_tiles(next(Path(output_directory).glob("*.h5")))
        cosines = compute_centred_cosines(
            tiles.values, compute_reference_features(slide, tiles.layout)
        )
        print_row(precision, len(cosines), f"{cosines.mean():.4f}", f"{cosines.min():.4f}")


if __name__ == "__main__":
    main()

"""Measure the activation ranges for the int8 form of the default encoder.

New ranges change every int8 feature, so models trained on the old ones would refuse them. The
shipped ranges come from CC0 tissue: Arvaniti et al.'s prostate patches, and OpenSlide's CMU-1.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from gleason.extraction_config import DEFAULT_ENCODER
from gleason.features.encoders.encoder import resolve_encoder
from gleason.features.encoders.int8 import measure_activation_ranges
from gleason.features.encoders.network import TileNetwork
from gleason.slides.discovery import find_slides
from gleason.slides.opening import open_slide

PATCH_BOX = (0, 0, 556, 556)  # 128 um at the patches' 0.23 um/px
TILE_SIZE = (224, 224)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patches", type=Path, help="the directory of prostate patches, one subdirectory per class"
    )
    parser.add_argument("slide", type=Path, help="CMU-1-Small-Region.svs")
    args = parser.parse_args()
    tiles = [
        np.array(Image.open(file).resize(TILE_SIZE, Image.Resampling.BILINEAR, PATCH_BOX))
        for file in sorted(args.patches.glob("*/*.jpg"))[::6]
    ]
    with open_slide(find_slides([args.slide])[0]) as slide:
        corners = [(x, y) for x in range(700, 1700, 330) for y in range(500, 2700, 400)]
        tiles += [slide.read(x, y, 256, 256, TILE_SIZE) for x, y in corners]
    ranges = measure_activation_ranges(
        TileNetwork(resolve_encoder(DEFAULT_ENCODER)), map(torch.tensor, tiles)
    )
    print(json.dumps({DEFAULT_ENCODER: ranges}, indent=1))


if __name__ == "__main__":
    main()

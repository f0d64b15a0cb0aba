"""Run LazySlide's segmentation, tiling and extraction with gleason's default settings.

Run it with a Python that has LazySlide; it does not import gleason. It prints one JSON object.
"""

import argparse
import json
import tempfile

import lazyslide
from wsidata import open_wsi


def build_encoder():
    import torch
    from lazyslide_models.base import TimmModel

    model = TimmModel("resnet50.tv_in1k")
    model.model.layer4 = torch.nn.Identity()
    return model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="+")
    parser.add_argument(
        "--options",
        type=json.loads,
        help="JSON arguments of feature_extraction, which is otherwise skipped",
    )
    args = parser.parse_args()
    model, tile_count = None if args.options is None else build_encoder(), 0
    for path in args.slides:
        with tempfile.TemporaryDirectory() as store:
            slide = open_wsi(path, store=store)
            lazyslide.pp.find_tissues(slide)
            lazyslide.pp.tile_tissues(slide, 256, mpp=0.5)
            if model:
                lazyslide.tl.feature_extraction(slide, model, model_name="r50", **args.options)
            tile_count += len(slide["tiles"])
    print(json.dumps({"tiles": tile_count}))


if __name__ == "__main__":
    main()

"""Time five-fold training of the default method at PANDA's size, on its labels and random bags.

Each bag has 400 tiles of 1,024 features. The 10,616 bags take 17 GB of temporary disk space.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import GLEASON, print_header, print_row, time_command

TILE_COUNT = 400
FEATURE_DIM = 1024


def write_bags(labels, directory):
    """Write a random bag for each row of `labels`, shifted in proportion to its grade."""
    rng = np.random.default_rng(0)
    tiles = rng.standard_normal((20_000, FEATURE_DIM), np.float32)
    directory.mkdir()
    for slide_id, grade in zip(labels.image_id, labels.isup_grade, strict=True):
        bag = tiles[rng.integers(len(tiles), size=TILE_COUNT)]
        bag[: TILE_COUNT // 3, : 8 * grade] += 1
        np.save(directory / f"{slide_id}.npy", bag)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="PANDA's train.csv")
    parser.add_argument("groups", type=Path, help="a table of its duplicate groups")
    parser.add_argument("--slides", type=int, help="use only the first SLIDES rows")
    arguments = parser.parse_args()
    labels = pd.read_csv(arguments.labels, dtype={"image_id": str})[: arguments.slides]
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_bags(labels, directory / "bags")
        labels.to_csv(directory / "labels.csv", index=False)
        timing = time_command(
            *(*GLEASON, "train", directory / "labels.csv", "--features", directory / "bags"),
            *("--group", arguments.groups, "--device", "cpu", "--out", directory / "run"),
        )
    print_header("Slides", "Folds", "Minutes", "Peak MB")
    print_row(len(labels), 5, timing.seconds / 60, timing.megabytes)


if __name__ == "__main__":
    main()

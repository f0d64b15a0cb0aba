"""Time `extract`, and optionally `grade`, against LazySlide, each from a cold process."""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.timing import (
    GLEASON,
    PEERS,
    count_tiles,
    link_copies,
    measure_median_seconds,
    print_header,
    print_row,
    time_command,
)
from gleason.extraction_config import DEFAULT_ENCODER
from gleason.features.encoders.encoder import resolve_encoder
from gleason.features.encoders.runtimes import CpuRuntime
from gleason.features.io.store import read_header
from gleason.runtime.resources import count_usable_cores
from gleason.slides.discovery import find_slides

LAZYSLIDE_SETTINGS = {
    "defaults": {},
    "batch 4": {"batch_size": 4},
    "batch 1": {"batch_size": 1},
}


def measure_network_throughput(precision):
    """Return the tiles per second of the compiled network alone. This also fills the cache."""
    core_count = count_usable_cores()
    network = CpuRuntime(resolve_encoder(DEFAULT_ENCODER), precision, core_count).network
    tiles = np.random.default_rng(0).integers(
        256, size=(200 * core_count, 1, 224, 224, 3), dtype="u1"
    )
    with ThreadPoolExecutor(core_count) as pool:
        return len(tiles) / measure_median_seconds(lambda: list(pool.map(network, tiles)))


def time_lazyslide(python, slides, options=None):
    extraction = [] if options is None else ["--options", json.dumps(options)]
    timing = time_command(python, PEERS / "lazyslide_run.py", *slides, *extraction)
    return timing, timing.parse_json()["tiles"]


def time_grade(slides, model, output_directory):
    timing = time_command(*GLEASON, "grade", slides, "--model", model, "--out", output_directory)
    return timing, sum(
        read_header(file).tile_count for file in output_directory.glob("features/*/*.h5")
    )


def print_result(name, timing, tiles, network_throughput=None):
    throughput = tiles / timing.seconds
    print_row(
        name,
        tiles,
        timing.seconds,
        throughput,
        timing.megabytes,
        f"{throughput / network_throughput:.1%}" if network_throughput else "",
    )


def benchmark_extract(name, slides, precision, *options):
    """Time the network alone before and after, because a shared machine's speed drifts."""
    options = [*options, "--precision", precision, "--device", "cpu"]
    with tempfile.TemporaryDirectory() as output_directory:
        before = measure_network_throughput(precision)
        timing = time_command(*GLEASON, "extract", slides, *options, "--out", output_directory)
        network_throughput = (before + measure_network_throughput(precision)) / 2
        print_result(
            f"{name} (network alone: {network_throughput:.0f})",
            timing,
            count_tiles(Path(output_directory)),
            network_throughput,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("--peers", help="a Python interpreter with LazySlide")
    parser.add_argument("--model", type=Path, help="also grade the first slide with this model")
    parser.add_argument("--tiny", type=Path, help="also extract these slides, at 1 um/px")
    args = parser.parse_args()
    slides = [source.path for source in find_slides([args.slides])]
    print_header("Run", "Tiles", "Seconds", "Tiles/s", "Peak MB", "Of the network alone")
    with tempfile.TemporaryDirectory() as scratch:
        output_directory = Path(scratch)
        for precision in ("int8", "float"):
            benchmark_extract(f"extract, {precision}", args.slides, precision)
        slide_copies = link_copies(slides, 10 * len(slides), output_directory / "more")
        benchmark_extract("extract, ten times the slides", slide_copies, "int8")
        if args.tiny:
            benchmark_extract("extract, tiny slides", args.tiny, "int8", "--tile-mpp", 1)
        for name in LAZYSLIDE_SETTINGS if args.peers else ():
            print_result(
                f"LazySlide, {name}", *time_lazyslide(args.peers, slides, LAZYSLIDE_SETTINGS[name])
            )
        if args.model:
            print_result(
                "grade, one slide", *time_grade(slides[0], args.model, output_directory / "grades")
            )
            if args.peers:
                print_result(
                    "LazySlide, defaults, that slide", *time_lazyslide(args.peers, slides[:1], {})
                )


if __name__ == "__main__":
    main()

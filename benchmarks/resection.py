"""Time `inspect`, `grade` and a training step of FRCM-MIL on one very large slide.

Targets: `inspect` under 1 GB and 3 times as fast as LazySlide; `grade` under 3 GB, at 80% of its
tiles per second on biopsies; the training steps under 4 GB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.extraction import print_result, time_grade, time_lazyslide
from benchmarks.timing import GLEASON, count_tiles, print_header, time_command

# Runs in a separate process, so that its peak memory is measured alone.
TRAINING_SCRIPT = "import sys, benchmarks.training as b; b.step_each_stage('frcm-mil', sys.argv[1])"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slide", type=Path)
    parser.add_argument("biopsies", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--peers", help="a Python interpreter that has LazySlide")
    args = parser.parse_args()
    print_header("Run", "Tiles", "Seconds", "Tiles/s", "Peak MB", "")
    with tempfile.TemporaryDirectory() as temporary_directory:
        output = Path(temporary_directory)
        timing = time_command(*GLEASON, "inspect", args.slide, "--out", output / "inspection")
        tile_count = count_tiles(output / "inspection")
        print_result("inspect", timing, tile_count)
        if args.peers:
            print_result("LazySlide, tissue and tiles", *time_lazyslide(args.peers, [args.slide]))
        print_result("grade, biopsies", *time_grade(args.biopsies, args.model, output / "biopsies"))
        print_result("grade", *time_grade(args.slide, args.model, output / "grades"))
        (features_path,) = output.glob("grades/features/*/*.h5")
        timing = time_command(sys.executable, "-c", TRAINING_SCRIPT, features_path)
        print_result("One step of each FRCM-MIL stage", timing, tile_count)


if __name__ == "__main__":
    main()

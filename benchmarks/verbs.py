"""Time every verb and method on a small input and on one ten times as large.

Each runs as a new process, and as a call in a process that has already imported the package.
All inputs are synthetic. Targets: no time or memory grows faster than its job; `--help` takes
at most 0.3 s; a rerun over 1,000 finished slides costs under 1% of their extraction.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import psutil
import tifffile
from PIL import Image

import gleason
from benchmarks.timing import (
    GLEASON,
    count_tiles,
    link_copies,
    measure_median_seconds,
    print_header,
    print_row,
    time_command,
)
from gleason.grades import GleasonScore
from gleason.models.registry import METHODS
from gleason.slides.pyramid import write_pyramid
from gleason.slides.synthetic import draw_biopsy
from gleason.viewer.server import serve_directory
from tests.helpers.cohorts import write_bags, write_rows, write_synthetic_cohort
from tests.helpers.dicom import write_dicom

SIZES = (1, 10)
FEATURE_METHODS = list(METHODS)[:10]
MOSAIC_METHODS = list(METHODS)[10:14]


def print_size_row(name, cells):
    print_row(name, *(cell for pair in zip(*cells, strict=True) for cell in pair))


class Workspace:
    """A scratch directory that creates the inputs and outputs of the measurements."""

    def __init__(self, directory):
        self.directory, self.counter = directory, itertools.count()

    def allocate_path(self):
        return self.directory / str(next(self.counter))

    def measure_verb(self, name, verb, inputs):
        """`inputs` holds the argument and the options for each size."""
        cells = []
        for argument, options in inputs:
            flags = [
                part
                for key, values in options.items()
                for value in (values if isinstance(values, list) else [values])
                for part in (f"--{key.replace('_', '-')}", value)
            ]
            cold = time_command(*GLEASON, verb, argument, *flags, "--out", self.allocate_path())
            call = partial(getattr(gleason, verb), argument, out=self.allocate_path(), **options)
            warm = measure_median_seconds(call, 1, 0)
            cells.append((cold.seconds, warm, cold.megabytes))
        print_size_row(name, cells)

    def write_slide(self, core, size, write):
        directory = self.allocate_path()
        directory.mkdir()
        write(directory, np.tile(core, (size, 1, 1)))
        return directory

    def write_core_copies(self, length_mm, counts):
        core = self.allocate_path().with_suffix(".tiff")
        draw_biopsy(core, GleasonScore(4, 3), 0, length_mm=length_mm)
        return [link_copies([core], count, self.allocate_path()) for count in counts]


def write_20x(directory, image):
    write_pyramid(directory / "slide.tiff", image, 0.5)


def write_40x(directory, image):
    doubled = Image.fromarray(image).resize([2 * side for side in image.shape[1::-1]])
    write_pyramid(directory / "slide.tiff", np.asarray(doubled), 0.25)


def write_series(directory, image):
    write_dicom(directory / "level0.dcm", image, 0.5)


def write_jpeg_2000(directory, image):
    scale = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
    coding = {"compression": "jpeg2000", "compressionargs": {"level": 40}}
    tifffile.imwrite(directory / "slide.tiff", image, tile=(240, 240), **scale, **coding)


def time_slides(workspace):
    core = workspace.directory / "core.tiff"
    draw_biopsy(core, GleasonScore(4, 3), 0, length_mm=2.6)
    image = tifffile.imread(core)
    for name, write, options in (
        ("extract", write_20x, {}),
        ("extract, 40x", write_40x, {}),
        ("extract, JPEG 2000", write_jpeg_2000, {}),
        ("extract, DICOM", write_series, {}),
        ("extract, 512 px tiles", write_20x, {"tile_size": 512}),
        ("extract, DINOv2-small", write_20x, {"encoder": "facebook/dinov2-small"}),
    ):
        slides = [workspace.write_slide(image, size, write) for size in SIZES]
        gleason.extract(
            slides[0], out=workspace.allocate_path(), tile_mpp=2, **options
        )  # Fills the cache.
        workspace.measure_verb(name, "extract", [(slide, options) for slide in slides])
    tiny = workspace.write_core_copies(0.3, [20 * size for size in SIZES])
    workspace.measure_verb(
        "extract, tiny slides", "extract", [(directory, {}) for directory in tiny]
    )
    cores = workspace.write_core_copies(2.6, [3 * size for size in SIZES])
    workspace.measure_verb(
        "extract, pixels", "extract", [(c, {"encoder": "pixels"}) for c in cores]
    )
    workspace.measure_verb("inspect", "inspect", [(directory, {}) for directory in cores])


def time_grading(workspace):
    cohort, cores = (
        write_synthetic_cohort(workspace.allocate_path()),
        workspace.write_core_copies(2.6, [3 * size for size in SIZES]),
    )
    labels, options = cohort / "labels.csv", {"slides": cohort / "slides", "folds": 1, "epochs": 1}
    for method in ("mcms", "frcm-mil", "pattern-mil"):
        model = gleason.train(labels, method=method, out=workspace.allocate_path(), **options).model
        gleason.grade(cores[0], model=model, out=workspace.allocate_path())  # Fills the cache.
        workspace.measure_verb(
            f"grade, {method}", "grade", [(directory, {"model": model}) for directory in cores]
        )
    graded = [workspace.allocate_path() for _ in cores]
    for slides, out in zip(cores, graded, strict=True):
        gleason.grade(slides, model=model, out=out)
    print_size_row("view", [time_viewer(directory) for directory in graded])
    cold = time_command(*GLEASON, "demo", "--out", workspace.allocate_path())
    warm = measure_median_seconds(lambda: gleason.demo(out=workspace.allocate_path()), 1, 0)
    print_row("demo", cold.seconds, "", warm, "", cold.megabytes, "")


def time_viewer(directory):
    """Time the viewer until it has served the worklist, the first slide and one tile."""

    def fetch_first_tile(url):
        slide = f"{url}slides/{httpx.get(f'{url}worklist').json()[0]['name']}/"
        level = httpx.get(slide).json()["image"]["maxLevel"]
        httpx.get(f"{slide}image/{level}/0/0.jpg").raise_for_status()

    def serve_in_process():
        with serve_directory(directory) as server:
            fetch_first_tile(server.url)

    command, started = [*GLEASON, "view", directory, "--no-browser"], time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            fetch_first_tile(process.stdout.readline().split()[2])
            cold, memory = time.perf_counter() - started, process.memory_info().rss
        finally:
            process.terminate()
    return cold, measure_median_seconds(serve_in_process), memory / 1e6


def time_training(workspace):
    cohorts = [
        write_bags(workspace.allocate_path(), 18 * size, 1024, tiles=(300, 500)) for size in SIZES
    ]

    def build_inputs(method):
        options = {"method": method, "folds": 1, "epochs": 1}
        return [(c / "labels.csv", options | {"features": c / "bags"}) for c in cohorts]

    gleason.train(
        cohorts[0] / "labels.csv", out=workspace.allocate_path(), **build_inputs("abmil")[0][1]
    )
    for method in FEATURE_METHODS:
        workspace.measure_verb(f"train, {method}", "train", build_inputs(method))
    workspace.measure_verb(
        "compare, linear and abmil", "compare", build_inputs(["linear", "abmil"])
    )
    tables = [
        write_rows(
            workspace.allocate_path().with_suffix(".csv"),
            [{"slide_id": n, "isup_grade": n % 6} for n in range(1000 * size)],
        )
        for size in SIZES
    ]
    workspace.measure_verb("evaluate", "evaluate", [(table, {"labels": table}) for table in tables])


def time_mosaics(workspace):
    cohorts = [write_synthetic_cohort(workspace.allocate_path(), 9 * size) for size in SIZES]
    for cohort in cohorts:
        gleason.extract(cohort / "slides", out=cohort / "tiles", encoder="pixels", tile_size=96)
    config = workspace.directory / "random-weights.toml"
    config.write_text("[network]\npretrained = false\n")
    for method in MOSAIC_METHODS:
        options = {"method": method, "folds": 1, "epochs": 1, "config": config}
        inputs = [(c / "labels.csv", options | {"features": c / "tiles"}) for c in cohorts]
        workspace.measure_verb(f"train, {method}", "train", inputs)


def time_startup(workspace):
    def time_median(*command):
        return measure_median_seconds(
            lambda: subprocess.run(command, capture_output=True, check=True), 9
        )

    print_header("Job", "Seconds")
    print_row("python -c pass", time_median(sys.executable, "-c", "pass"))
    print_row("gleason --help", time_median(*GLEASON, "--help"))
    (slides,), out = workspace.write_core_copies(1.3, [1000]), workspace.allocate_path()
    first = time_command(*GLEASON, "extract", slides, "--out", out).seconds
    print_row(f"extract, 1,000 slides and {count_tiles(out):,} tiles", first)
    print_row("extract, rerun", time_median(*GLEASON, "extract", slides, "--out", out))


def main():
    sections = {
        "slides": time_slides,
        "grading": time_grading,
        "training": time_training,
        "mosaics": time_mosaics,
        "start": time_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    names = parser.parse_args().only
    print_header("Job", "Command (s)", "x10", "Python (s)", "x10", "Peak MB", "x10")
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch))
        for name in names:
            sections[name](workspace)


if __name__ == "__main__":
    main()

"""Graded results for report tests, and a very large slide with one marker in a corner."""

import zlib

import numpy as np
import tifffile

from gleason.pathology.cases import summarise_cases
from gleason.reports.figures.tissue import SlideView
from gleason.reports.pages.index import write_index
from gleason.reports.pages.slide import write_slide_report
from gleason.results import ModelCard, SlideGrade, TileMaps
from gleason.slides.discovery import SlideSource
from gleason.slides.opening import open_slide
from gleason.slides.pyramid import write_pyramid

CARD = ModelCard(
    method="pattern-mil",
    digest="0123abcd",
    inputs="drawn tiles",
    specimen="biopsy",
    training_slides=40,
    folds=5,
    split="grouped by patient",
    validation={"qwk": 0.81, "auc": None},
    grades_seen=(0, 1, 2, 3, 4, 5),
    coverage=0.9,
    synthetic=False,
)
AWKWARD_IDS = (
    *("<img src=x onerror=alert(1)>", '"><script>alert(1)</script>', "=1+1", "../x", "a/b", ".."),
    *("a\\b", "S24.1 Müller (A)", "core", "Core", "con", "007", "a#b?c%20", "x" * 400),
)

LARGE_SIZE, LARGE_MPP = (70_001, 50_003), 0.25
MARKER, MARKER_SIDE = (69_211, 49_317), 512


def make_grade(slide_id, grade, **details):
    """Build a result with probability 0.75 for `grade`; `details` are further fields."""
    probabilities = tuple(0.75 if other == grade else 0.05 for other in range(6))
    return SlideGrade(slide_id, "ok", "", grade, probabilities, (grade,), **details)


def make_pattern_maps(coords, columns, side=256):
    """Column 0 is benign, and 1 to 3 are patterns 3 to 5."""
    patterns = np.eye(4, dtype=np.float32)[np.asarray(columns, int)] * 0.8 + 0.05
    return TileMaps(np.array(coords), side, patterns=patterns)


def make_slide_view(path):
    source = SlideSource(path.stem, path, (path,))
    with open_slide(source) as slide:
        downsample = 8 / slide.mpp
        width, height = (int(np.ceil(side / downsample)) for side in slide.size)
        overview = slide.read(0, 0, width * downsample, height * downsample, (width, height))
        return SlideView(overview, downsample, slide.mpp, slide.scenes, source)


def write_small_slide(path, colour=(225, 160, 200)):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_pyramid(path, np.full((768, 1536, 3), colour, np.uint8), 0.5)
    return make_slide_view(path)


def write_graded_directory(output_directory, slides, case_of=None):
    """Write the reports of `slides`, a list of (grade, maps, view), and their index."""
    for grade, maps, view in slides:
        write_slide_report(output_directory, grade, CARD, maps, view)
    grades = [grade for grade, _, _ in slides]
    write_index(output_directory, grades, CARD, summarise_cases(grades, case_of or {}, "biopsy"))


def write_large_slide(path):
    """Write a white slide with a black square at MARKER, and return its view."""
    tile = 512
    white = zlib.compress(b"\xff" * (tile * tile * 3))

    def generate_tiles(width, height, step):
        left, top = (round(edge / step) for edge in MARKER)
        for y in range(0, height, tile):
            for x in range(0, width, tile):
                if abs(x - left) > tile or abs(y - top) > tile:
                    yield white
                    continue
                rows, columns = np.ogrid[y - top : y - top + tile, x - left : x - left + tile]
                inside = (rows * step // MARKER_SIDE == 0) & (columns * step // MARKER_SIDE == 0)
                yield zlib.compress(np.repeat(~inside * np.uint8(255), 3).tobytes())

    with tifffile.TiffWriter(path) as tiff:
        for step in (1, 4, 16, 32):
            width, height = (side // step for side in LARGE_SIZE)
            tiff.write(
                generate_tiles(width, height, step),
                shape=(height, width, 3),
                dtype=np.uint8,
                photometric="rgb",
                tile=(tile, tile),
                compression="zlib",
                resolution=(1e4 / LARGE_MPP / step,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(step > 1),
                metadata=None,
            )
    return make_slide_view(path)


def get_mask_bounds(mask):
    """Return the left, top, right and bottom edges of the True pixels."""
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])

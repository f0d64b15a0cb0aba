"""Run faulty copies of one slide through `inspect`, `extract` and `grade`, and check each result.

The input directory holds `slides/` and `expected.csv`, with the columns `slide_id` and `expected`.
Alternatives in `expected` are joined by `_or_`:

- `same`: `ok` without a message, with tissue area and tile count within 15% of the slide `clean`.
- `same_area`: `ok`, with tissue area within 15% of `clean`.
- `warned`: `ok` with a message and, from `grade`, the review flag.
- `right_colours`: `ok`, which requires the colours of H&E.
- `failed`, `no_tissue`: that status. The message is printed, to be compared with the true cause.

The feature shift is the distance between a slide's mean feature and that of `clean`, divided by the
standard deviation of the features of `clean`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import gleason
from benchmarks.timing import print_header, print_row
from gleason.features.io.loading import read_tiles
from gleason.results import SlideGrade
from tests.helpers.cohorts import read_rows

TOLERANCE = 0.15


def matches_expectation(expected, result, clean):
    """Return whether a `SlideSummary` or `SlideGrade` is the `expected` result."""
    if "_or_" in expected:
        return any(matches_expectation(each, result, clean) for each in expected.split("_or_"))
    if expected in ("failed", "no_tissue") or result.status != "ok":
        return result.status == expected
    is_grade = isinstance(result, SlideGrade)
    if expected == "right_colours":
        return True
    if expected == "warned":
        return bool(result.message) and (not is_grade or result.review)
    same_area = abs(result.quality.tissue_mm2 / clean.quality.tissue_mm2 - 1) <= TOLERANCE
    if expected == "same_area":
        return same_area
    same_tile_count = is_grade or abs(result.tiles / clean.tiles - 1) <= TOLERANCE
    return same_area and same_tile_count and not result.message


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--encoder", help="the model's encoder, if it is not the default")
    parser.add_argument(
        "--same-grade", action="store_true", help="`same` also requires the grade of `clean`"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        slides, output = args.directory / "slides", Path(temporary_directory)
        runs = [
            gleason.inspect(slides, out=output / "inspect"),
            gleason.extract(slides, out=output / "extract", encoder=args.encoder),
            gleason.grade(slides, model=args.model, out=output / "grade", encoder=args.encoder),
        ]
        features = {file.stem: read_tiles(file).values for file in output.glob("extract/*.h5")}
    clean_mean, clean_deviation = features["clean"].mean(0), np.sqrt(features["clean"].var(0).sum())
    runs = [{result.slide_id: result for result in run} for run in runs]
    cases, passed_count = read_rows(args.directory / "expected.csv"), 0
    print_header(
        "Slide",
        "Expected",
        "inspect",
        "extract",
        "grade",
        "Tiles",
        "Grade",
        "Feature shift",
        "Message",
    )
    for case in cases:
        slide_id, expected = case["slide_id"], case["expected"]
        passed = [matches_expectation(expected, run[slide_id], run["clean"]) for run in runs]
        summary, grade, shift = runs[0][slide_id], runs[2][slide_id], ""
        if expected == "same" and slide_id in features:
            shift = float(np.linalg.norm(features[slide_id].mean(0) - clean_mean) / clean_deviation)
            passed[2] &= not args.same_grade or grade.isup_grade == runs[2]["clean"].isup_grade
        passed_count += all(passed)
        outcomes = ("pass" if each else "FAIL" for each in passed)
        print_row(
            slide_id, expected, *outcomes, summary.tiles, grade.isup_grade, shift, grade.message
        )
    print(f"\n{passed_count} of {len(cases)} slides give the expected result.")
    return passed_count < len(cases)


if __name__ == "__main__":
    sys.exit(main())

"""Time adding one slide to a directory of many results, against grading that slide alone.

The inputs are feature files of the synthetic biopsies in tests/golden, graded by `pattern-mil`,
with 12 slides to a case. Target: with 3,000 results, adding one takes at most 2 s longer.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.timing import GLEASON, link_copies, print_header, print_row, time_command
from tests.helpers.cohorts import read_rows, write_rows

GOLDEN = Path(__file__).parents[1] / "tests" / "golden"
SLIDES_PER_CASE = 12


def time_grading(inputs, table, output_directory):
    model = GOLDEN / "models" / "pattern-mil.safetensors"
    options = ["--model", model, "--table", table, "--out", output_directory]
    return time_command(*GLEASON, "grade", inputs, *options).seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=3000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    feature_files = sorted((GOLDEN / "features").glob("*.h5"))
    with tempfile.TemporaryDirectory() as scratch:
        directory, results = Path(scratch), Path(scratch, "results")
        cohort = link_copies(feature_files, arguments.slides, directory / "cohort")
        rows = [
            {"slide_id": index, "case_id": f"case-{index // SLIDES_PER_CASE}"}
            for index in range(arguments.slides)
        ]
        table = write_rows(directory / "cohort.csv", rows)
        initial_seconds = time_grading(cohort, table, results)
        alone, added = [], []
        for index in range(arguments.repeats):
            slide = directory / f"added-{index}.h5"
            slide.symlink_to(feature_files[-1])
            row = {"slide_id": slide.stem, "case_id": f"case-{index}"}
            slide_table = write_rows(slide.with_suffix(".csv"), [row])
            alone.append(time_grading(slide, slide_table, directory / f"alone-{index}"))
            added.append(time_grading(slide, slide_table, results))
        assert len(read_rows(results / "grades.csv")) == arguments.slides + arguments.repeats
        rerun_seconds = time_grading(cohort, table, results)

    print_header("Job", "Seconds")
    print_row(f"Grade {arguments.slides:,} feature files", initial_seconds)
    print_row("Rerun, with nothing changed", rerun_seconds)
    print_row("One slide into an empty directory (median)", statistics.median(alone))
    print_row(f"One slide into {arguments.slides:,} results (median)", statistics.median(added))
    print_row("Difference", statistics.median(added) - statistics.median(alone))


if __name__ == "__main__":
    main()

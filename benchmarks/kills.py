"""Kill `extract`, `train` and `grade` at random times, and check that a rerun gives one result.

`grade` is killed while it adds a second batch to a results directory. All inputs are synthetic.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.timing import GLEASON, print_header, print_row, time_command
from gleason.features.io.loading import read_tiles
from tests.helpers.cohorts import read_fold_weights, write_bags, write_synthetic_cohort


def read_features(directory):
    values = {path.name: read_tiles(path).values for path in directory.glob("*.h5")}
    return values, (directory / "slides.csv").read_text()


def read_model(directory):
    weights = read_fold_weights(directory / "model.safetensors")
    return weights, (directory / "predictions.csv").read_text()


def read_grades(directory):
    return [(directory / name).read_text() for name in ("grades.csv", "cases.csv")]


def run_and_kill(command, delay_seconds, *, kill_group):
    """Return whether the process was still running when it was killed."""
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )
    with suppress(subprocess.TimeoutExpired):
        process.wait(delay_seconds)
        return False
    (os.killpg if kill_group else os.kill)(process.pid, signal.SIGKILL)
    return process.wait() != 0


def check_kills(arguments, read_result, directory, kill_count, initial_output=None):
    """Each run starts from a copy of `initial_output`, or without an output directory."""

    def prepare_output(name):
        if initial_output:
            shutil.copytree(initial_output, directory / name)
        return directory / name

    command, rng = [*GLEASON, *map(str, arguments), "--out"], random.Random(0)
    time_command(*command, prepare_output("warm-up"))
    seconds = time_command(*command, prepare_output("reference")).seconds
    expected, attempts, completed = read_result(directory / "reference"), itertools.count(), 0
    while completed < kill_count:
        attempt = next(attempts)
        output_directory, delay = prepare_output(str(attempt)), rng.uniform(0.1, 0.95) * seconds
        if run_and_kill([*command, output_directory], delay, kill_group=attempt % 2):
            time_command(*command, output_directory)
            np.testing.assert_equal(read_result(output_directory), expected)
            completed += 1
    print_row(arguments[0], seconds, completed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kill_count = parser.parse_args().kills
    print_header("Verb", "Uninterrupted (s)", "Kills, each followed by the same result")
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        slides = write_synthetic_cohort(directory / "cohort", 6) / "slides"
        check_kills(["extract", slides], read_features, directory / "extract", kill_count)

        cohort = write_bags(directory / "bags")
        bags, labels = cohort / "bags", cohort / "labels.csv"
        options = ["--features", bags, "--method", "abmil", "--folds", 3, "--epochs", 15]
        check_kills(["train", labels, *options], read_model, directory / "train", kill_count)

        options = ["--model", directory / "train" / "reference", "--table", labels]
        first_batch = directory / "first-batch"
        time_command(*GLEASON, "grade", *sorted(bags.iterdir())[:6], *options, "--out", first_batch)
        arguments = ["grade", bags, *options]
        check_kills(arguments, read_grades, directory / "grade", kill_count, first_batch)


if __name__ == "__main__":
    main()

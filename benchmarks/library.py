"""The latency of `Model.predict` on 400 tiles' features, after its first call. Target: 50 ms."""

import tempfile
from pathlib import Path

import numpy as np

import gleason
from benchmarks.timing import measure_median_seconds, print_header, print_row
from tests.helpers.cohorts import train_on_bags, write_bags


def main():
    features = np.random.default_rng(0).normal(size=(400, 1024)).astype(np.float32)
    print_header("Method, five folds", "Milliseconds")
    with tempfile.TemporaryDirectory() as directory:
        cohort = write_bags(Path(directory), count=60, width=1024)
        for method in ("pattern-mil", "abmil", "linear"):
            run = train_on_bags(cohort, cohort / method, method=method, folds=5, epochs=1)
            model = gleason.load_model(run.model)
            print_row(
                method, 1000 * measure_median_seconds(lambda m=model: m.predict(features), 21)
            )


if __name__ == "__main__":
    main()

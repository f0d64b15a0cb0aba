"""Time `gleason evaluate` on PANDA's 10,616 labels, from a cold process.

    python benchmarks/evaluation.py PANDA/train.csv

The grades and centres are PANDA's. The predictions, readers, patients and subgroups are simulated,
so the metrics mean nothing.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

READER_COUNT = 5


def write_predictions(labels: pd.DataFrame, noise: float, path: Path) -> None:
    """Write a grades.csv whose grades are the labels plus Gaussian `noise`."""
    signal = np.random.default_rng(int(100 * noise)).normal(labels.isup_grade, noise)
    probabilities = softmax(-((signal[:, None] - np.arange(6)) ** 2) / (2 * noise**2), axis=1)
    table = pd.DataFrame(probabilities.round(6), columns=[f"p{grade}" for grade in range(6)])
    table["slide_id"], table["isup_grade"] = labels.image_id, probabilities.argmax(1)
    table["grade_set"] = [" ".join(map(str, np.flatnonzero(row > 0.1))) for row in probabilities]
    table["review"] = probabilities.max(1) < 0.5
    table.to_csv(path, index=False)


def write_panel(labels: pd.DataFrame, path: Path) -> None:
    """Write a long table: `READER_COUNT` rows per slide, with patients and two subgroups."""
    rng = np.random.default_rng(0)
    slides = labels[["image_id", "data_provider"]].assign(
        patient_id=rng.integers(len(labels), size=len(labels)),
        scanner=rng.choice(["A", "B", "C"], len(labels)),
        age_band=rng.choice(["under 60", "60 to 69", "70 or over"], len(labels)),
    )
    readings = [
        slides.assign(
            reader=f"Reader {index + 1}",
            isup_grade=rng.normal(labels.isup_grade, 0.4 + 0.15 * index).round().clip(0, 5),
        )
        for index in range(READER_COUNT)
    ]
    pd.concat(readings).to_csv(path, index=False)


def measure_command(*arguments: object) -> tuple[float, float]:
    """Run gleason, and return its wall-clock and CPU seconds."""

    def get_cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall_start, cpu_start = time.perf_counter(), get_cpu_seconds()
    subprocess.run(
        [sys.executable, "-m", "gleason", *map(str, arguments)], check=True, capture_output=True
    )
    return time.perf_counter() - wall_start, get_cpu_seconds() - cpu_start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="PANDA's train.csv")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    labels = pd.read_csv(arguments.labels)
    with tempfile.TemporaryDirectory() as temporary:
        first, second, panel = (Path(temporary, f"{name}.csv") for name in ("a", "b", "panel"))
        write_predictions(labels, 0.7, first)
        write_predictions(labels, 0.8, second)
        write_panel(labels, panel)
        subgroups = ("--subgroup", "scanner", "--subgroup", "age_band")
        cases = {
            "Probabilities, grade sets and centres": (first, "--labels", arguments.labels),
            f"Also {READER_COUNT} readers, cases and 2 subgroup columns": (
                *(first, "--labels", panel, *subgroups),
            ),
            "Two models compared": (first, second, "--labels", arguments.labels),
        }
        print("| Evaluation | Wall-clock seconds | CPU seconds |\n|---|---|---|")
        for name, command in cases.items():
            runs = [
                measure_command("evaluate", *command, "--out", Path(temporary, "out"))
                for _ in range(arguments.repeats)
            ]
            wall_seconds, cpu_seconds = np.median(runs, axis=0)
            print(f"| {name} | {wall_seconds:.1f} | {cpu_seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()

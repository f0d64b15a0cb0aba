"""An epoch of our training loop beside torchmil's model of the same size, on random bags.

On a CPU it also times the bootstrap beside scikit-learn. With --contention, it times training
alone and beside one busy process per core, which should take about twice as long.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import PEERS, measure_median_seconds, print_header, print_row, time_command
from gleason.cohort.labels import Label
from gleason.evaluation.metrics import compute_metrics
from gleason.results import SlideGrade
from gleason.runtime.progress import ignore_progress
from gleason.runtime.resources import count_usable_cores
from gleason.training.checkpoint import Checkpoint
from gleason.training.dataset import BagDataset
from gleason.training.distributed import DistributedContext
from gleason.training.trainer import Trainer
from tests.helpers.networks import build_entry, build_network

FEATURE_DIM = 1024


def write_random_bags(directory, tile_counts):
    rng = np.random.default_rng(0)
    paths = [directory / f"{index}.npy" for index in range(len(tile_counts))]
    for path, tile_count in zip(paths, tile_counts, strict=True):
        np.save(path, rng.standard_normal((tile_count, FEATURE_DIM), np.float32))
    return paths


def time_epochs(network, paths, device, epochs, cache_bytes=4 << 30, **recipe):
    """Train `network` on each file once per epoch, and return every epoch's seconds."""
    durations = []

    class TimedTrainer(Trainer):
        def _train_epoch(self, *arguments):
            started = time.perf_counter()
            loss = super()._train_epoch(*arguments)  # Reading the loss synchronises the device.
            durations.append(time.perf_counter() - started)
            return loss

    recipe = network.recipe.model_copy(
        update={"epochs": epochs, "weighted_sampling": False} | recipe
    )
    with tempfile.TemporaryDirectory() as scratch:
        entries = [build_entry(path, index, Path(scratch)) for index, path in enumerate(paths)]
        examples = BagDataset(entries, device, cache_bytes)
        network.to(device).prepare(examples)
        trainer = TimedTrainer(
            recipe, examples, examples[:0], device, (0,), DistributedContext(), ignore_progress
        )
        trainer.fit(network, Checkpoint(), Path(scratch) / "state")
    return durations


def step_each_stage(method, path):
    time_epochs(build_network(method, FEATURE_DIM), [Path(path)], torch.device("cpu"), 1)


def report_bootstrap(slide_count=10_616, draw_count=2000):
    from sklearn.metrics import cohen_kappa_score

    rng = np.random.default_rng(0)
    true_grades = rng.integers(6, size=slide_count)
    predicted_grades = np.clip(true_grades + rng.integers(-1, 2, slide_count), 0, 5)
    labels = [Label(str(index), int(grade)) for index, grade in enumerate(true_grades)]
    grades = [
        SlideGrade(str(index), "ok", "", int(grade)) for index, grade in enumerate(predicted_grades)
    ]
    seconds, started = (
        measure_median_seconds(lambda: compute_metrics(labels, grades)),
        time.perf_counter(),
    )
    for _ in range(draw_count):
        indices = rng.integers(slide_count, size=slide_count)
        cohen_kappa_score(true_grades[indices], predicted_grades[indices], weights="quadratic")
    peer_seconds = time.perf_counter() - started
    print_header("Draws", "Ours, every metric (s)", "scikit-learn, QWK alone (s)", "Speed-up")
    print_row(draw_count, seconds, peer_seconds, peer_seconds / seconds)


def report_epochs(peer_python, device, tile_counts, epochs):
    """Print the median of `epochs` epochs after a first, and what that first one adds."""
    options = ["--epochs", epochs, "--device", device]
    peer = time_command(
        peer_python, PEERS / "torchmil_epoch.py", *tile_counts, *options
    ).parse_json()
    print_header("Method", "Tiles", "Ours (ms a bag)", "torchmil", "Speed-up", "Start-up (s)")
    with tempfile.TemporaryDirectory() as scratch:
        paths, scale = write_random_bags(Path(scratch), tile_counts), 1000 / len(tile_counts)
        for method, peer_seconds in peer.items():
            first, *later = time_epochs(
                build_network(method, FEATURE_DIM), paths, device, epochs + 1
            )
            seconds = statistics.median(later)
            times = scale * seconds, scale * peer_seconds, peer_seconds / seconds, first - seconds
            print_row(method, np.mean(tile_counts), *times)


def print_epoch_seconds():
    with tempfile.TemporaryDirectory() as scratch:
        paths = write_random_bags(Path(scratch), range(300, 501, 5))
        print(time_epochs(build_network("abmil", FEATURE_DIM), paths, torch.device("cpu"), 2)[1])


def report_contention():
    def time_epoch(first_import, busy_count):
        """OpenMP keeps its own spin count if PyTorch is imported before gleason."""
        code = f"import {first_import}, benchmarks.training as b; b.print_epoch_seconds()"
        environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
        with ExitStack() as stack:
            for _ in range(busy_count):
                busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: 0"]))
                stack.callback(busy.kill)
            return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

    print_header("Spin count", "An abmil epoch alone (s)", "Sharing the cores", "Slowdown")
    for name, first_import in (("gleason's", "gleason"), ("OpenMP's default", "torch")):
        alone, shared = (time_epoch(first_import, count) for count in (0, count_usable_cores()))
        print_row(name, alone, shared, shared / alone)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peers", help="a Python that has torchmil")
    mode.add_argument("--contention", action="store_true")
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    if arguments.contention:
        report_contention()
        return
    # Every bag has its own size, as every slide does. Equal shapes would favour cached kernels.
    if arguments.device.type != "cpu":
        report_epochs(arguments.peers, arguments.device, range(300, 501), 3)
        return
    report_bootstrap()
    report_epochs(arguments.peers, arguments.device, range(300, 501, 5), 3)
    report_epochs(arguments.peers, arguments.device, [35_000], 1)


if __name__ == "__main__":
    main()

"""Time `extract` and `grade` on one Dask worker per core, against a local run on those cores.

Each run starts new workers, and must give the same features and grades as the local run.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from distributed import Client

from benchmarks.timing import GLEASON, print_header, print_row, time_command
from gleason.features.io.loading import read_tiles
from tests.helpers.cohorts import read_rows


@contextmanager
def start_cluster():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    with ExitStack() as stack:

        def start_process(*arguments, **options):
            command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **options)
            stack.callback(stack.enter_context(process).terminate)

        start_process("scheduler", "--host", address)
        cores = os.sched_getaffinity(0)
        for core in cores:
            set_affinity = partial(os.sched_setaffinity, 0, {core})
            start_process(
                "worker", address, "--nthreads", "1", "--memory-limit", "0", preexec_fn=set_affinity
            )
        with Client(address) as client:
            client.wait_for_workers(len(cores))
        yield address


def read_results(directory):
    features = {file.name: read_tiles(file).values for file in directory.rglob("*.h5")}
    grades = [
        row["isup_grade"] for table in directory.glob("grades.csv") for row in read_rows(table)
    ]
    return features, grades


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    args = parser.parse_args()
    print_header("Verb", "Slides", "Local (s)", "Cluster (s)", "Difference")
    for verb, options in (("extract", []), ("grade", ["--model", args.model])):
        command = [*GLEASON, verb, args.slides, *options]
        with (
            tempfile.TemporaryDirectory() as local_output,
            tempfile.TemporaryDirectory() as cluster_output,
        ):
            local_seconds = time_command(*command, "--out", local_output).seconds
            with start_cluster() as address:
                cluster_seconds = time_command(
                    *command, "--out", cluster_output, "--cluster", address
                ).seconds
            expected = read_results(Path(local_output))
            np.testing.assert_equal(read_results(Path(cluster_output)), expected)
        print_row(
            verb,
            len(expected[0]),
            local_seconds,
            cluster_seconds,
            f"{cluster_seconds / local_seconds - 1:+.1%}",
        )


if __name__ == "__main__":
    main()

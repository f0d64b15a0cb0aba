"""Shared helpers of the benchmarks: timing a process or a call, and printing a Markdown table."""

import csv
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

GLEASON = [sys.executable, "-m", "gleason"]
PEERS = Path(__file__).with_name("peers")


@dataclass(frozen=True)
class Timing:
    """`megabytes` is the peak total resident memory of the process and its children."""

    seconds: float
    megabytes: float
    output: str

    def parse_json(self):
        """Parse the last line of the output."""
        return json.loads(self.output.splitlines()[-1])


def time_command(*command):
    """Run `command` in a new process and return its `Timing`. Raises RuntimeError if it fails."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, ended = time.perf_counter(), threading.Event()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors)
        with ThreadPoolExecutor(1) as executor:
            peak = executor.submit(monitor_peak_memory, process.pid, ended)
            try:
                process.wait()
                seconds = time.perf_counter() - started
            finally:
                ended.set()
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{errors.read()}")
        return Timing(seconds, peak.result() / 1e6, output.read())


def monitor_peak_memory(pid, ended):
    """Return the peak resident bytes of process `pid` and its children, until `ended` is set."""
    peak = 0
    while not ended.wait(0.2):
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            processes = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in processes))
    return peak


def measure_median_seconds(call, repeats=3, warm_ups=1):
    """Return the median duration of `repeats` calls, after `warm_ups` untimed calls."""

    def time_call():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return statistics.median([time_call() for _ in range(warm_ups + repeats)][warm_ups:])


def count_tiles(directory):
    """Return the total index of tiles in the slides.csv of `directory`."""
    with (directory / "slides.csv").open(encoding="utf-8") as file:
        return sum(int(row["tiles"] or 0) for row in csv.DictReader(file))


def link_copies(files, count, directory):
    """Create `directory` with `count` symbolic links to `files`, and return it."""
    directory.mkdir()
    for index, file in zip(range(count), itertools.cycle(files)):
        (directory / f"{index}{file.suffix}").symlink_to(file.resolve())
    return directory


def print_header(*names):
    """Print the header of a Markdown table."""
    print()
    print_row(*names)
    print_row(*["---"] * len(names))


def print_row(*cells):
    """Print a row of a Markdown table. Floats below 100 get three significant digits."""
    print(f"| {' | '.join(map(_format_cell, cells))} |", flush=True)


def _format_cell(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"

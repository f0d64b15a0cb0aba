"""Progress reporting on standard error: a bar in a terminal, and periodic lines elsewhere.

Progress is shown by default. Setting the `gleason` logger's level above INFO hides it.
"""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gleason.runtime.log_forwarding import PACKAGE_LOGGER

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 10

ProgressCallback = Callable[[float, str], None]
"""Receives the amount of completed work, and a short description of the current step."""


def ignore_progress(completed: float, description: str) -> None:
    """A `ProgressCallback` that does nothing."""


@contextmanager
def track_progress(title: str, total: int) -> Iterator[ProgressCallback]:
    """Display the progress of a task.

    Args:
        title: The task's name.
        total: The amount of work, in the unit that the callback receives.

    Yields:
        The callback that updates the display.
    """
    if PACKAGE_LOGGER.level > logging.INFO:
        yield ignore_progress
    elif sys.stderr.isatty():
        yield from _display_bar(title, total)
    else:
        _write_line(title)
        yield throttle_progress(
            lambda completed, text: _write_line(f"  {completed / max(total, 1):4.0%}  {text}"),
            LOG_INTERVAL_SECONDS,
            skip_first=True,
        )


def throttle_progress(
    callback: ProgressCallback, interval_seconds: float, *, skip_first: bool = False
) -> ProgressCallback:
    """Return a callback that calls `callback` at most once in each `interval_seconds`.

    With `skip_first`, nothing is reported during the first interval.
    """
    last_time = time.monotonic() if skip_first else -math.inf

    def report_throttled(completed: float, description: str) -> None:
        nonlocal last_time
        if time.monotonic() - last_time >= interval_seconds:
            last_time = time.monotonic()
            callback(completed, description)

    return report_throttled


def _display_bar(title: str, total: int) -> Iterator[ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    _, *bar_columns = Progress.get_default_columns()
    title_column = TextColumn("{task.description}", markup=False)
    step_column = TextColumn("{task.fields[step]}", markup=False)
    with Progress(title_column, *bar_columns, step_column, console=Console(stderr=True)) as bar:
        task = bar.add_task(title, total=total, step="")
        yield lambda completed, step: bar.update(task, completed=completed, step=step)
        bar.update(task, completed=total, step="")


def _write_line(text: str) -> None:
    """Log `text`, or write it to standard error if logging is not configured to show it."""
    if logger.isEnabledFor(logging.INFO) and logger.hasHandlers():
        logger.info(text)
    else:
        sys.stderr.write(f"{text}\n")

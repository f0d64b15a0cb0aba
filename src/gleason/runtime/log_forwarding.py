"""Forwarding of log records from worker processes to the parent's `gleason` logger."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler

PACKAGE_LOGGER = logging.getLogger("gleason")

RecordCallback = Callable[[logging.LogRecord], None]


class _CallbackHandler(QueueHandler):
    """Passes records to a callback, after `QueueHandler` has made them picklable."""

    def __init__(self, callback: RecordCallback) -> None:
        logging.Handler.__init__(self)
        self._callback = callback

    def enqueue(self, record: logging.LogRecord) -> None:
        self._callback(record)


@contextmanager
def capture_records(callback: RecordCallback, level: int) -> Iterator[None]:
    """Divert the `gleason` logger's records in a worker process.

    Args:
        callback: Receives each record, in a picklable form.
        level: The effective level of the parent's logger.
    """
    handler = _CallbackHandler(callback)
    previous_level, previous_propagate = PACKAGE_LOGGER.level, PACKAGE_LOGGER.propagate
    PACKAGE_LOGGER.addHandler(handler)
    PACKAGE_LOGGER.setLevel(level)
    PACKAGE_LOGGER.propagate = False
    try:
        yield
    finally:
        PACKAGE_LOGGER.removeHandler(handler)
        PACKAGE_LOGGER.setLevel(previous_level)
        PACKAGE_LOGGER.propagate = previous_propagate


def emit_record(record: logging.LogRecord) -> None:
    """Handle a worker's record in the parent, as if it had been logged there."""
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        logger.handle(record)

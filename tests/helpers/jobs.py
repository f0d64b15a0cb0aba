"""Jobs for tests of worker processes, in a module that the workers can import."""

import logging
import os
import signal
import time
from dataclasses import dataclass

from gleason.errors import OutputError
from gleason.runtime.plugins import PluginRegistry

CRASHING_NUMBER = 13
PLUGINS = PluginRegistry("gleason.tests", lambda name, target: PLUGINS.register(name, target))


@dataclass
class SquareJob:
    """Squares a number. `CRASHING_NUMBER` kills the process, and a negative number raises."""

    number: int

    def run(self, resources, report_progress):
        report_progress(0.5, str(self.number))
        if self.number == CRASHING_NUMBER:
            os.kill(os.getpid(), signal.SIGKILL)
        if self.number < 0:
            raise OutputError("the disk is full")
        return self.number**2

    def handle_crash(self):
        return "crashed"


class TimedJob:
    """Returns the times at which it started and ended."""

    def run(self, resources, report_progress):
        start_time = time.monotonic()
        time.sleep(0.2)
        return start_time, time.monotonic()


class LoggingJob:
    """Logs at two levels, with an argument that cannot be pickled."""

    def run(self, resources, report_progress):
        logger = logging.getLogger("gleason.jobs")
        logger.info("step %d", 1)
        logger.warning("problem%.0s", lambda: None)


@dataclass
class PluginJob:
    """Returns the result of calling the plug-in `name`."""

    name: str

    def run(self, resources, report_progress):
        return PLUGINS.find(self.name)()

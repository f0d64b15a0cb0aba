"""The base class of jobs that process one slide. A slide's failure does not stop the run."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Generic, TypeVar, final

from gleason.errors import FeatureError, GleasonError, SlideError
from gleason.results import SlideSummary
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.resources import WorkerResources

logger = logging.getLogger(__name__)

CRASH_MESSAGE = "the reader crashed or ran out of memory. The file may be damaged; copy it again."

Result = TypeVar("Result")


@dataclass(frozen=True)
class SlideJob(ABC, Generic[Result]):
    """A job that converts an exception or a worker crash into its slide's `failed` result."""

    slide_id: str

    @abstractmethod
    def process_slide(
        self, resources: WorkerResources, report_progress: ProgressCallback
    ) -> Result:
        """Process the slide and return its result. Any exception may be raised."""

    @abstractmethod
    def build_failure(self, summary: SlideSummary) -> Result:
        """Build the job's result from the `failed` row of its slide."""

    @final
    def run(self, resources: WorkerResources, report_progress: ProgressCallback) -> Result:
        """Return the result of `process_slide`, or of `build_failure` if it raises.

        Raises:
            GleasonError: The error applies to every slide, as a full disk or a bad model does.
        """
        try:
            return self.process_slide(resources, report_progress)
        except Exception as error:  # noqa: BLE001 - one bad slide must not stop the others
            return self.build_failure(_summarise_failure(self.slide_id, error))

    @final
    def handle_crash(self) -> Result:
        """Return the result to report when the worker process died."""
        return self.build_failure(
            SlideSummary(self.slide_id, "failed", f"{self.slide_id}: {CRASH_MESSAGE}")
        )


@dataclass(frozen=True)
class SlideSummaryJob(SlideJob[SlideSummary]):
    """A slide job whose result is a row of slides.csv."""

    def build_failure(self, summary: SlideSummary) -> SlideSummary:
        return summary


def _summarise_failure(slide_id: str, error: Exception) -> SlideSummary:
    """Build the `failed` row for `error`, or raise it again if it applies to every slide."""
    if isinstance(error, SlideError | FeatureError):
        return SlideSummary(slide_id, "failed", str(error))
    if isinstance(error, GleasonError):
        raise error
    logger.debug("Unexpected error in slide %s", slide_id, exc_info=error)
    message = f"{slide_id}: unexpected {type(error).__name__}: {error}"
    return SlideSummary(slide_id, "failed", message)

from dataclasses import dataclass

import pytest

from gleason.errors import FeatureError, OutputError, SlideError
from gleason.results import SlideSummary
from gleason.runtime.slide_job import SlideSummaryJob


@dataclass(frozen=True)
class FailingJob(SlideSummaryJob):
    error: Exception

    def process_slide(self, resources, report_progress):
        raise self.error


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (SlideError("no scale"), "no scale"),
        (FeatureError("damaged"), "damaged"),
        (ValueError("bad tag"), "s1: unexpected ValueError: bad tag"),
    ],
)
def test_slide_job_converts_slide_failure_to_row(error, message):
    assert FailingJob("s1", error).run(None, None) == SlideSummary("s1", "failed", message)


def test_slide_job_raises_error_that_applies_to_every_slide():
    with pytest.raises(OutputError, match="disk"):
        FailingJob("s1", OutputError("the disk is full")).run(None, None)

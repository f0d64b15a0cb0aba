import logging

import psutil
import pytest

from gleason.errors import OutputError
from gleason.runtime.progress import ignore_progress
from gleason.runtime.resources import WorkerResources
from gleason.runtime.workers import run_in_workers
from tests.helpers.jobs import CRASHING_NUMBER, LoggingJob, SquareJob

ALLOCATIONS = [WorkerResources("cpu", 1)] * 2


def test_run_in_workers_isolates_crashed_job():
    jobs = [SquareJob(number) for number in (2, CRASHING_NUMBER, 3, CRASHING_NUMBER, 4)]
    results = dict(run_in_workers(jobs, ALLOCATIONS, ignore_progress))
    assert results == {0: 4, 1: "crashed", 2: 9, 3: "crashed", 4: 16}


def test_run_in_workers_raises_job_error_and_terminates_workers():
    with pytest.raises(OutputError, match="disk is full"):
        list(run_in_workers([SquareJob(-1), *[SquareJob(2)] * 5], ALLOCATIONS, ignore_progress))
    children = psutil.Process().children()
    running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    assert not [child for child in running if "LokyProcess" in " ".join(child.cmdline())]


def test_run_in_workers_reports_progress_within_and_after_job():
    reports = []
    list(run_in_workers([SquareJob(7)], ALLOCATIONS, lambda *report: reports.append(report)))
    assert reports == [(0.5, "7"), (1, "")]


@pytest.mark.parametrize(
    ("level", "expected"), [(logging.INFO, ["step 1", "problem"]), (logging.WARNING, ["problem"])]
)
def test_run_in_workers_forwards_log_records_at_parent_level(caplog, capfd, level, expected):
    with caplog.at_level(level, "gleason"):
        list(run_in_workers([LoggingJob()], ALLOCATIONS, ignore_progress))
    assert caplog.messages == expected
    assert {record.name for record in caplog.records} == {"gleason.jobs"}
    assert "problem" not in capfd.readouterr().err

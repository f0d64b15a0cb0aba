"""Results directories for the tests of `grade` and of the viewer."""

from gleason.files import compute_file_digest
from gleason.grading.merging import GradingOutcome, merge_outcomes, select_model
from gleason.grading.publishing import commit_update, open_staging_directory
from gleason.grading.record import SlideInput, read_record
from gleason.reports.pages.slide import write_slide_report
from tests.helpers.graded import CARD


def commit_results(directory, slides, metadata=None):
    """Add `slides`, a list of (grade, maps, view), to `directory` as `grade` does."""
    with open_staging_directory(directory) as staging:
        outcomes = []
        for grade, maps, view in slides:
            write_slide_report(staging, grade, CARD, maps, view)
            content = compute_file_digest(view.source.files) if view else "features"
            outcomes.append(GradingOutcome(grade, SlideInput(content=content)))
        previous = read_record(directory)
        base = select_model(previous, CARD, "", specimen=None, overwrite=False, directory=directory)
        commit_update(directory, merge_outcomes(previous, base, outcomes, metadata or {}))


def snapshot_tree(directory):
    """Return the content of every file below `directory`, and None for each subdirectory."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None
        for path in directory.rglob("*")
    }


def run_jobs_in_process(monkeypatch):
    """Make every verb run its jobs in this process, which saves starting workers."""

    def run_jobs(jobs, allocations, report_progress):
        for index, job in enumerate(jobs):
            yield index, job.run(allocations[0], report_progress)

    monkeypatch.setattr("gleason.runtime.executor.run_in_workers", run_jobs)

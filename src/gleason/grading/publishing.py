"""Committing a run to a results directory, and deriving its tables and pages from the record.

Workers write reports into a staging directory, so a run that stops changes no result. Writing the
new record there commits the run. Every later step is idempotent, and the next run repeats them
after a kill.
"""

import json
import logging
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gleason.errors import OutputError
from gleason.files import write_csv, write_json
from gleason.formatting import format_count, format_truncated_list
from gleason.grading.corrections import mark_superseded, read_reader_grades
from gleason.grading.record import ResultsRecord, read_record, write_record
from gleason.pathology.cases import CASE_COLUMNS, summarise_cases
from gleason.reports import paths
from gleason.reports.pages.index import write_index
from gleason.results import GRADE_COLUMNS, ReaderGrade, SlideGrade

logger = logging.getLogger(__name__)

READER_COLUMNS = ("reader_isup_grade", "readers")

_JOURNAL_NAME = "journal.json"
_LOCK_TIMEOUT_SECONDS = 600


@dataclass(frozen=True, kw_only=True)
class RecordUpdate:
    """A run's effect on a results directory.

    Attributes:
        record: The new record.
        regraded_ids: The slides whose staged files replace their published ones.
        removed_ids: The slides whose results are discarded.
        previous_digests: The earlier digest of each slide whose content changed.
    """

    record: ResultsRecord
    regraded_ids: list[str]
    removed_ids: list[str]
    previous_digests: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class _Journal:
    """`file_names` lists the files that each changed slide has after the commit."""

    file_names: dict[str, list[str]]
    previous_digests: dict[str, str]


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """Finish a commit that was interrupted, and yield an empty staging directory.

    The caller holds the lock of `directory`. Uncommitted files are deleted on exit.

    Raises:
        OutputError: The interrupted commit cannot be finished.
    """
    staging = directory / paths.STAGING
    if _has_pending_commit(directory):
        logger.info("Finishing the interrupted run in %s", directory)
        journal = _Journal(**json.loads((staging / _JOURNAL_NAME).read_bytes()))
        _apply_commit(directory, read_record(staging), journal)
    shutil.rmtree(staging, ignore_errors=True)
    try:
        yield staging
    finally:
        if not _has_pending_commit(directory):
            shutil.rmtree(staging, ignore_errors=True)


def commit_update(directory: Path, update: RecordUpdate) -> None:
    """Publish the staged reports and the new record, and derive the tables and pages.

    Raises:
        OutputError: A file cannot be written.
        TableError: corrections.csv cannot be parsed.
    """
    staging = directory / paths.STAGING
    file_names: dict[str, list[str]] = {slide_id: [] for slide_id in update.removed_ids}
    for slide_id in update.regraded_ids:
        staged = staging / paths.get_slide_directory(slide_id)
        file_names[slide_id] = [path.name for path in staged.glob("[!.]*")]
    journal = _Journal(file_names=file_names, previous_digests=update.previous_digests)
    write_json(staging / _JOURNAL_NAME, vars(journal))
    write_record(staging, update.record)
    _apply_commit(directory, update.record, journal)


def refresh_derived_files(directory: Path) -> None:
    """Derive the tables and pages again after a reading changed. `grade` may be running.

    A directory of release 0.2.0 has no model card, and is left to the next `grade`.

    Raises:
        OutputError: A file cannot be written.
        TableError: corrections.csv cannot be parsed.
    """
    with _lock_publishing(directory):
        if not _has_pending_commit(directory) and (record := read_record(directory)).card:
            _write_derived_files(directory, record, regraded_ids=())


def _has_pending_commit(directory: Path) -> bool:
    return (directory / paths.STAGING / paths.WORKLIST).exists()


@contextmanager
def _lock_publishing(directory: Path) -> Iterator[None]:
    try:
        with FileLock(directory / paths.PUBLISH_LOCK, timeout=_LOCK_TIMEOUT_SECONDS):
            yield
    except OSError as error:
        raise OutputError(
            f"{directory}: cannot be updated ({error}). Fix that and run the command again."
        ) from error


def _apply_commit(directory: Path, record: ResultsRecord, journal: _Journal) -> None:
    staging, corrections = directory / paths.STAGING, directory / paths.CORRECTIONS
    digests = record.get_content_digests()
    with _lock_publishing(directory):
        if superseded_ids := mark_superseded(corrections, digests, journal.previous_digests):
            logger.warning(
                "Marked %s in %s as superseded, because the slide's content changed: %s.",
                format_count(len(superseded_ids), "reading"),
                corrections.name,
                format_truncated_list(superseded_ids),
            )
        for slide_id, names in journal.file_names.items():
            relative = paths.get_slide_directory(slide_id)
            _publish_slide_files(staging / relative, directory / relative, names)
        regraded_ids = [slide_id for slide_id in journal.file_names if slide_id in digests]
        _write_derived_files(directory, record, regraded_ids)
        _write_provenance(directory / paths.PROVENANCE, record)
        (staging / paths.WORKLIST).replace(directory / paths.WORKLIST)
        # Until the previous line, a viewer could save a reading of the replaced content.
        mark_superseded(corrections, digests, {})


def _publish_slide_files(staged: Path, published: Path, names: Collection[str]) -> None:
    """Replace gleason's files in `published`. Files that the user put there are kept."""
    if published.exists():
        for pattern in paths.SLIDE_FILE_PATTERNS:
            for path in list(published.glob(pattern)):
                if path.name not in names:
                    path.unlink()
    if not names:
        with suppress(OSError):
            published.rmdir()
        return
    published.mkdir(parents=True, exist_ok=True)
    for name in names:
        with suppress(FileNotFoundError):  # Moved before the commit was interrupted.
            (staged / name).replace(published / name)


def _write_derived_files(
    directory: Path, record: ResultsRecord, regraded_ids: Collection[str]
) -> None:
    """Write grades.csv, cases.csv and the pages. They do not depend on the order of the runs."""
    assert record.card
    grades = sorted(record.results, key=lambda grade: grade.slide_id)
    readings = read_reader_grades(directory / paths.CORRECTIONS, record.get_content_digests())
    case_of = dict(sorted(record.case_of.items(), key=lambda item: (item[1], item[0])))
    cases = summarise_cases(grades, case_of, record.card.specimen, readings)
    write_csv(
        directory / paths.GRADE_TABLE,
        (*GRADE_COLUMNS, *READER_COLUMNS),
        (_build_grade_row(grade, readings.get(grade.slide_id)) for grade in grades),
    )
    if cases or (directory / paths.CASE_TABLE).exists():
        write_csv(directory / paths.CASE_TABLE, CASE_COLUMNS, (case.to_row() for case in cases))
    write_index(directory, grades, record.card, cases, readings=readings, regraded_ids=regraded_ids)


def _write_provenance(path: Path, record: ResultsRecord) -> None:
    """Describe the last run that graded a slide, and the earlier ones. An equal file is kept."""
    if not record.runs:
        return
    provenance = record.runs[-1] | {"earlier_runs": record.runs[:-1]}
    with suppress(OSError, ValueError):
        if json.loads(path.read_bytes()) == provenance:
            return
    write_json(path, provenance)


def _build_grade_row(grade: SlideGrade, reading: ReaderGrade | None) -> dict[str, object]:
    if reading is None:
        return grade.to_row()
    values = (reading.isup_grade, "; ".join(reading.readers))
    return grade.to_row() | dict(zip(READER_COLUMNS, values, strict=True))

"""`grade --watch`: grading each input once it has finished arriving.

The watcher stores nothing. After a restart it offers every input again, and the results directory
reuses those that have not changed.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import watchfiles

from gleason.errors import GleasonError
from gleason.features.io.loading import find_feature_files
from gleason.grading.completeness import is_file_complete
from gleason.grading.file_versions import FileVersions, get_file_versions
from gleason.grading.pipeline import BatchGrader
from gleason.reports.pages.wording import format_headline
from gleason.results import SlideGrade
from gleason.slides.discovery import find_slides

logger = logging.getLogger(__name__)

# Results are published after each batch, so a backlog appears in the viewer step by step.
MAX_NEW_SLIDES_PER_BATCH = 24


@dataclass(frozen=True, kw_only=True)
class WatchTiming:
    """The watcher's intervals, in seconds.

    Attributes:
        settle: How long an input's files must be unchanged before it is graded.
        incomplete_timeout: The same for a truncated input, which is then taken to be damaged.
        poll: The interval between scans while an input is arriving.
        rescan: The interval between scans without an event. Network shares send no events.
    """

    settle: float = 5
    incomplete_timeout: float = 600
    poll: float = 1
    rescan: float = 30


_DEFAULT_TIMING = WatchTiming()


@dataclass(kw_only=True)
class _Arrival:
    """One version of an input's files. `is_complete` is None until they have been checked."""

    path: Path
    files: tuple[Path, ...]
    versions: FileVersions
    first_seen: float
    is_complete: bool | None = None
    is_graded: bool = False


class InputWatcher:
    """Tracks the inputs below `input_paths`, and grades those that are ready.

    Raises:
        GleasonError: The inputs, the model, the table or the results directory cannot be used.
    """

    def __init__(
        self, input_paths: Sequence[Path], grader: BatchGrader, timing: WatchTiming
    ) -> None:
        self._input_paths, self._grader, self._timing = input_paths, grader, timing
        self._arrivals: dict[str, _Arrival] = {}
        self._table: _Arrival | None = None
        self._find_inputs()
        grader.grade_batch([], {}, input_paths=input_paths, record_failures=True)

    @property
    def has_pending_inputs(self) -> bool:
        """Whether an input or the table has changed since it was last used."""
        arrivals = [*self._arrivals.values(), *filter(None, [self._table])]
        return not all(arrival.is_graded for arrival in arrivals)

    def get_results(self) -> list[SlideGrade]:
        """Return the current results of the watched inputs, sorted by slide id."""
        results = {grade.slide_id: grade for grade in self._grader.record.results}
        return [results[slide_id] for slide_id in sorted(self._arrivals.keys() & results.keys())]

    def grade_ready_inputs(self, now: float) -> None:
        """Scan the inputs at the monotonic time `now`, and grade one batch of the ready ones.

        Raises:
            GleasonError: The scan or the batch failed. The batch stays pending.
        """
        self._arrivals = {
            slide_id: _observe_files(self._arrivals.get(slide_id), path, files, now)
            for slide_id, (path, files) in self._find_inputs().items()
        }
        is_table_new = False
        if table := self._grader.config.table:
            self._table = _observe_files(self._table, Path(table), (Path(table),), now)
            if now - self._table.first_seen < self._timing.settle:
                return
            is_table_new = not self._table.is_graded
        if is_table_new:  # It may give a graded slide another scale.
            for arrival in self._arrivals.values():
                arrival.is_graded = False
        known_ids = self._grader.record.index_grades()
        ready_ids = [key for key, value in self._arrivals.items() if self._is_ready(value, now)]
        new_ids = [slide_id for slide_id in ready_ids if slide_id not in known_ids]
        deferred_ids = set(new_ids[MAX_NEW_SLIDES_PER_BATCH:])
        batch = [self._arrivals[key] for key in ready_ids if key not in deferred_ids]
        if not batch and not is_table_new:
            return
        sources, feature_files = self._grader.find_inputs([arrival.path for arrival in batch])
        for grade in self._grader.grade_batch(sources, feature_files, record_failures=True):
            if grade.status != "ok":
                logger.warning("%s was not graded: %s", grade.slide_id, grade.message)
            elif grade.slide_id not in known_ids:
                logger.info("%s: %s", grade.slide_id, format_headline(grade))
        for arrival in [*batch, *filter(None, [self._table])]:
            arrival.is_graded = True

    def _find_inputs(self) -> dict[str, tuple[Path, tuple[Path, ...]]]:
        """Return, by slide id, each input's main file and the files that it has to wait for."""
        sources = find_slides(self._input_paths)
        # A DICOM file whose header has not arrived is listed as a series of its own, and may
        # belong to any series in its directory.
        lone_files: dict[Path, list[Path]] = defaultdict(list)
        dicom_sources = [source for source in sources if source.path.suffix.lower() == ".dcm"]
        for source in dicom_sources:
            if len(source.files) == 1 and not is_file_complete(source.path):
                lone_files[source.path.parent].append(source.path)
        inputs = {source.slide_id: (source.path, source.files) for source in sources}
        for source in dicom_sources:
            inputs[source.slide_id] = source.path, (*source.files, *lone_files[source.path.parent])
        feature_files = find_feature_files(self._input_paths, inputs)
        return inputs | {slide_id: (path, (path,)) for slide_id, path in feature_files.items()}

    def _is_ready(self, arrival: _Arrival, now: float) -> bool:
        unchanged_seconds = now - arrival.first_seen
        if arrival.is_graded or unchanged_seconds < self._timing.settle:
            return False
        if arrival.is_complete is None:
            arrival.is_complete = all(map(is_file_complete, arrival.files))
            if not arrival.is_complete:
                logger.info("%s is incomplete. Waiting for the rest of it.", arrival.path)
        return arrival.is_complete or unchanged_seconds >= self._timing.incomplete_timeout


def watch_inputs(
    input_paths: Sequence[Path],
    grader: BatchGrader,
    *,
    timing: WatchTiming = _DEFAULT_TIMING,
    stop_event: Event | None = None,
) -> list[SlideGrade]:
    """Grade inputs as they arrive, until Ctrl+C. A batch that raises is logged and retried.

    Args:
        input_paths: The files and directories to watch.
        grader: The model and the results directory.
        timing: The intervals.
        stop_event: Ends the watch when it is set.

    Returns:
        The results of the watched inputs, sorted by slide id.

    Raises:
        GleasonError: The inputs, the model, the table or the results directory cannot be used at
            the start.
    """
    watcher = InputWatcher(input_paths, grader, timing)
    logger.info("Watching %s. Ctrl+C stops it.", ", ".join(map(str, input_paths)))
    events = watchfiles.watch(
        *input_paths,
        watch_filter=None,
        rust_timeout=round(1000 * timing.poll),
        yield_on_timeout=True,
        stop_event=stop_event,
        ignore_permission_denied=True,
    )
    next_scan, last_error = 0.0, ""
    with suppress(KeyboardInterrupt):
        for changes in events:
            if time.monotonic() < next_scan and (last_error or not changes):
                continue
            try:
                watcher.grade_ready_inputs(time.monotonic())
                last_error = ""
            except (GleasonError, OSError) as error:  # A file may vanish during a scan.
                if str(error) != last_error:
                    logger.warning("%s Retrying every %g s.", error, timing.rescan)
                last_error = str(error)
            is_busy = watcher.has_pending_inputs and not last_error
            next_scan = time.monotonic() + (0 if is_busy else timing.rescan)
    return watcher.get_results()


def _observe_files(
    previous: _Arrival | None, path: Path, files: tuple[Path, ...], now: float
) -> _Arrival:
    versions = get_file_versions(files)
    if previous and (previous.files, previous.versions) == (files, versions):
        return previous
    return _Arrival(path=path, files=files, versions=versions, first_seen=now)

"""The viewer's access to a results directory. Only the slides in its record can be reached."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from threading import Event

from gleason.errors import GleasonError, SettingsError, SlideError
from gleason.files import compute_value_digest
from gleason.grading.file_versions import FileVersions, get_file_versions
from gleason.grading.publishing import refresh_derived_files
from gleason.grading.readings import ReadingChange, ReadingContext, change_reading
from gleason.grading.record import read_record
from gleason.reports import paths
from gleason.reports.exports.viewer_data import (
    SlideViewerData,
    find_unchanged_source,
    read_maps,
    read_viewer_data,
)
from gleason.slides.discovery import SlideSource
from gleason.viewer.deep_zoom import DeepZoomSource
from gleason.viewer.session import HiddenResultError, Session, SessionConfig, Worklist

logger = logging.getLogger(__name__)

_MAX_OPEN_SLIDES = 4
# The refresh competes with requests for the interpreter, so the next slide is served first.
_REFRESH_DELAY_SECONDS = 1.0
_SERVED_PATTERNS = set(paths.SLIDE_FILE_PATTERNS) - {paths.VIEWER_DATA, paths.MAPS}
_DEFAULT_CONFIG = SessionConfig()


class GradedDirectory:
    """A results directory. Its caches are keyed by file versions, so they follow `grade`.

    The methods take a slide's URL name, and raise KeyError if no result has it.

    Raises:
        SettingsError: `path` holds no results.
        OutputError: Its record is damaged.
    """

    def __init__(self, path: Path, config: SessionConfig = _DEFAULT_CONFIG) -> None:
        self.path, self.config = path, config
        self._get_cached_worklist = lru_cache(1)(self._read_worklist)
        self._get_cached_session = lru_cache(1)(self._read_session)
        self._get_cached_deep_zoom = lru_cache(_MAX_OPEN_SLIDES)(self._open_deep_zoom)
        self._refresh_executor, self._is_closing = ThreadPoolExecutor(1), Event()
        self._last_refresh: Future[None] | None = None
        worklist = self.get_worklist()
        if not worklist.grades and not worklist.record.card:  # `grade --watch` starts with none.
            raise SettingsError(f"{path}: holds no results. Give the --out of `gleason grade`.")

    def close(self) -> None:
        """Wait until the tables and pages include the saved readings."""
        self._is_closing.set()
        self._refresh_executor.shutdown()

    def get_version(self) -> str:
        """Return a digest that changes whenever a result or a reading does."""
        names = (paths.WORKLIST, paths.CORRECTIONS, paths.READING_HISTORY)
        return compute_value_digest(get_file_versions(self.path / name for name in names))

    def get_worklist(self) -> Worklist:
        """Return the current results."""
        return self._get_cached_worklist(get_file_versions([self.path / paths.WORKLIST]))

    def get_session(self) -> Session:
        """Return the current results and readings."""
        return self._get_cached_session(self.get_version())

    def check_revealed(self, name: str) -> None:
        """Raise HiddenResultError if the slide's result may not be shown yet."""
        session = self.get_session()
        if not session.is_revealed(session.worklist.grades[name].slide_id):
            raise HiddenResultError("This is hidden until you have saved your grade of the slide.")

    def get_slide_directory(self, name: str) -> Path:
        """Return the directory of the slide's report."""
        return self.path / paths.get_slide_directory(self.get_worklist().grades[name].slide_id)

    def find_report_file(self, relative_path: Path) -> Path:
        """Return the index, a case report, or a report or export of a recorded slide.

        Raises:
            KeyError: `relative_path` is none of these.
            HiddenResultError: The file shows a result that may not be shown yet.
        """
        session, parent = self.get_session(), relative_path.parent
        if parent.parent == paths.SLIDES and any(map(relative_path.match, _SERVED_PATTERNS)):
            is_revealed = session.is_revealed(session.worklist.grades[parent.name].slide_id)
        elif relative_path == Path(paths.INDEX):
            is_revealed = session.is_fully_revealed
        else:
            cases = session.worklist.cases
            by_path = {paths.get_case_report_path(key): case for key, case in cases.items()}
            is_revealed = session.is_case_revealed(by_path[relative_path])
        if not is_revealed:
            raise HiddenResultError("This is hidden until you have read all of its slides.")
        return self.path / relative_path

    def read_viewer_data(self, name: str) -> SlideViewerData:
        """Return the slide's viewer.json. Raises OutputError if it is damaged."""
        return read_viewer_data(self.get_slide_directory(name))

    def get_deep_zoom(self, name: str) -> DeepZoomSource:
        """Return the slide's image and maps. Raises SlideError if its file is gone or changed."""
        directory, data = self.get_slide_directory(name), self.read_viewer_data(name)
        if not data.file:
            raise SlideError("There is no image: this result was not made from a slide's file.")
        sources = tuple(data.file.get_candidate_sources(data.grade.slide_id, directory))
        files = [directory / paths.MAPS, *(file for source in sources for file in source.files)]
        is_uncertain = self.get_worklist().grades[name].out_of_distribution
        return self._get_cached_deep_zoom(
            directory, sources, data.file.digest, is_uncertain, get_file_versions(files)
        )

    def change_reading(self, name: str, change: ReadingChange) -> None:
        """Change the reader's grade, and update the tables and pages in the background.

        Raises:
            ReadingConflictError: The slide or its reading is not what the reader was shown.
            TableError: corrections.csv cannot be parsed.
            OutputError: It cannot be written.
        """
        session = self.get_session()
        record, grade = session.worklist.record, session.worklist.grades[name]
        context = ReadingContext(
            case_id=record.case_of.get(grade.slide_id),
            model_grade=grade.isup_grade,
            model_name=record.model_name,
            is_blind=self.config.is_blind,
        )
        change_reading(self.path, session.get_reading_key(grade.slide_id), change, context)
        queued, self._last_refresh = (
            self._last_refresh,
            self._refresh_executor.submit(self._refresh),
        )
        if queued:
            queued.cancel()  # The new refresh covers one that has not started yet.

    def _refresh(self) -> None:
        self._is_closing.wait(_REFRESH_DELAY_SECONDS)
        try:
            refresh_derived_files(self.path)
        except GleasonError as error:
            logger.warning("The reading is saved, but the reports were not updated: %s", error)

    def _read_worklist(self, _: FileVersions) -> Worklist:
        return Worklist(read_record(self.path), is_blind=self.config.is_blind)

    def _read_session(self, _version: str) -> Session:
        return Session(self.path, self.get_worklist(), self.config)

    def _open_deep_zoom(
        self,
        directory: Path,
        sources: tuple[SlideSource, ...],
        digest: str,
        out_of_distribution: bool,
        _: FileVersions,
    ) -> DeepZoomSource:
        maps_path = directory / paths.MAPS
        maps = read_maps(maps_path) if maps_path.exists() else None
        return DeepZoomSource(
            find_unchanged_source(sources, digest), maps, out_of_distribution=out_of_distribution
        )

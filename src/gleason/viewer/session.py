"""What one reader sees of a results directory, and may not yet see in a blind session."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gleason.errors import GleasonError, SettingsError
from gleason.evaluation.metrics import compute_quadratic_kappa
from gleason.grading.corrections import Panel, ReadingKey, read_panels
from gleason.grading.readings import HistoryEntry, get_blind_grade, read_history, select_entries
from gleason.grading.record import ResultsRecord
from gleason.pathology.cases import CaseGrade, summarise_cases
from gleason.reports import paths
from gleason.reports.pages.index import sort_by_urgency
from gleason.results import SlideGrade

_MAX_READER_LENGTH = 80


class HiddenResultError(GleasonError):
    """A blind session may not show this until the reader has saved a grade."""


@dataclass(frozen=True, kw_only=True)
class SessionConfig:
    """The options of `view`.

    Attributes:
        reader: The name under which readings are saved; "" for the unnamed reader.
        is_blind: Whether a slide's result is hidden until the reader has read the slide.
        reference_grades: The grades of `--labels` by slide id, or None without that option.

    Raises:
        SettingsError: `reader` is too long, or has characters that cannot be printed.
    """

    reader: str = ""
    is_blind: bool = False
    reference_grades: Mapping[str, int] | None = None

    def __post_init__(self) -> None:
        if len(self.reader) > _MAX_READER_LENGTH or not self.reader.isprintable():
            raise SettingsError(
                f"--reader must be at most {_MAX_READER_LENGTH} printable characters; "
                f"got {self.reader!r}."
            )


class Agreement(NamedTuple):
    """The reader's and the model's quadratic kappa against the reference. None is undefined."""

    slide_count: int
    exact_count: int
    reader_kappa: float | None
    model_kappa: float | None


class Worklist:
    """The results of one version of a record, in the order in which they are listed.

    Attributes:
        grades: The results after the batch check, keyed by the name of each slide in URLs. The
            slides of a case are adjacent.
        cases: The model's result for each case, by case id.
        names: The URL name of each slide id.
    """

    def __init__(self, record: ResultsRecord, *, is_blind: bool) -> None:
        self.record, results = record, record.results
        cases = summarise_cases(results, record.case_of, record.specimen or "biopsy")
        self.cases = {case.case_id: case for case in cases}
        self.names = {grade.slide_id: paths.sanitise_file_name(grade.slide_id) for grade in results}
        groups: list[CaseGrade | SlideGrade] = [
            *cases,
            *(grade for grade in results if grade.slide_id not in record.case_of),
        ]
        groups.sort(key=_get_natural_key)
        self.grades: dict[str, SlideGrade] = {}
        for group in groups if is_blind else sort_by_urgency(groups):
            slides = group.slides if isinstance(group, CaseGrade) else [group]
            for grade in sorted(slides, key=_get_natural_key):
                if grade.slide_id in self.names:
                    self.grades[self.names[grade.slide_id]] = grade


class Session:
    """A snapshot of the worklist and its readings, as `config.reader` may see them.

    Attributes:
        panels: Every reader's grades by slide id.
        problem: Why the readings could not be read, or "".
    """

    def __init__(self, directory: Path, worklist: Worklist, config: SessionConfig) -> None:
        self.worklist, self.config, self._directory = worklist, config, directory
        self.panels: dict[str, Panel] = {}
        self.problem = ""
        try:
            digests = worklist.record.get_content_digests()
            self.panels = read_panels(directory / paths.CORRECTIONS, digests)
        except GleasonError as error:
            self.problem = str(error)

    def get_reading(self, slide_id: str) -> int | None:
        """Return the reader's own grade of the slide, or None."""
        return self.panels.get(slide_id, {}).get(self.config.reader)

    def get_reading_key(self, slide_id: str) -> ReadingKey:
        """Return the key of the reader's reading of the slide's current content."""
        digest = self.worklist.record.get_content_digest(slide_id)
        return ReadingKey(slide_id=slide_id, slide_digest=digest, reader=self.config.reader)

    def is_revealed(self, slide_id: str) -> bool:
        """Return whether the model's result and other readers' grades may be shown."""
        return not self.config.is_blind or self.get_reading(slide_id) is not None

    def is_case_revealed(self, case: CaseGrade) -> bool:
        """Return whether every slide of `case` that has a result is revealed."""
        slide_ids = (slide.slide_id for slide in case.slides)
        return all(self.is_revealed(key) for key in slide_ids if key in self.worklist.names)

    @property
    def is_fully_revealed(self) -> bool:
        """Whether every slide is revealed."""
        return all(map(self.is_revealed, self.worklist.names))

    def get_reference(self, slide_id: str) -> int | None:
        """Return the slide's reference grade, once the reader has read the slide."""
        is_read = self.get_reading(slide_id) is not None
        return (self.config.reference_grades or {}).get(slide_id) if is_read else None

    def read_slide_history(self, slide_id: str) -> list[HistoryEntry]:
        """Return the slide's history; only the reader's own entries until it is revealed."""
        key, entries = self.get_reading_key(slide_id), read_history(self._directory, slide_id)
        if not self.is_revealed(slide_id):
            return select_entries(entries[slide_id], key)
        return [e for e in entries[slide_id] if e.slide_digest in (None, key.slide_digest)]

    @cached_property
    def agreement(self) -> Agreement | None:
        """The agreement on the slides read so far, or None without reference grades.

        A blind session counts only each slide's first, blind grade.
        """
        if self.config.reference_grades is None:
            return None
        history = read_history(self._directory) if self.config.is_blind else {}
        reader_pairs, model_pairs = [], []
        for grade in self.worklist.grades.values():
            slide_id = grade.slide_id
            reference, reading = self.get_reference(slide_id), self.get_reading(slide_id)
            if self.config.is_blind and reference is not None:
                key = self.get_reading_key(slide_id)
                reading = get_blind_grade(select_entries(history[slide_id], key))
            if reference is not None and reading is not None:
                reader_pairs.append((reference, reading))
                if grade.isup_grade is not None:
                    model_pairs.append((reference, grade.isup_grade))
        return Agreement(
            slide_count=len(reader_pairs),
            exact_count=sum(reference == reading for reference, reading in reader_pairs),
            reader_kappa=_compute_kappa(reader_pairs),
            model_kappa=_compute_kappa(model_pairs),
        )


def _compute_kappa(pairs: list[tuple[int, int]]) -> float | None:
    return compute_quadratic_kappa(*zip(*pairs, strict=True)) if len(pairs) > 1 else None


def _get_natural_key(result: CaseGrade | SlideGrade) -> tuple[list[str], str]:
    """Sort "core 2" before "core 10"."""
    name = result.case_id if isinstance(result, CaseGrade) else result.slide_id
    parts = re.split(r"([0-9]+)", name.casefold())
    return [part.zfill(20) if index % 2 else part for index, part in enumerate(parts)], name

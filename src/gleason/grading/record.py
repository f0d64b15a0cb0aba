"""The record of a results directory: each slide's result, its input and its case."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from gleason.errors import OutputError
from gleason.files import write_text
from gleason.grades import Specimen
from gleason.grading.batch_shift import detect_batch_shift, mark_shifted
from gleason.ids import parse_slide_id
from gleason.reports import paths
from gleason.reports.exports.viewer_data import SlideViewerData, read_viewer_data
from gleason.reports.pages.index import sort_by_urgency
from gleason.results import ModelCard, SlideGrade

FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class SlideInput:
    """What a slide's result was computed from.

    Attributes:
        content: The digest of the slide's files, or of a third-party feature file.
        mpp: The user's override of the slide's scale.
        region: The digest of the region that limited the slide.
        cache_key: A digest of everything that determines the result and its report.
    """

    content: str
    mpp: float | None = None
    region: str | None = None
    cache_key: str = ""


@dataclass(frozen=True, kw_only=True)
class ResultsRecord:
    """The contents of reports/worklist.json. The field names are stored.

    Attributes:
        grades: Each slide's own result, most urgent first. `results` is what users are shown.
        case_of: The case of each slide that a table has listed, graded or not.
        mpp_of: The scale of each slide that a table has given one.
        inputs: The input of each slide that has, or has had, a result.
        model_name: The method and run digest of the model behind every result.
        model_checksum: The checksum of its file. None for results of release 0.2.0.
        card: Its description. None for results of release 0.2.0.
        specimen: The rules by which scores and cases are computed.
        is_specimen_explicit: Whether the user chose `specimen`, so that it outlasts the model.
        runs: The provenance of the runs that graded slides, oldest first, without repeats.
    """

    format_version: int = FORMAT_VERSION
    grades: list[SlideGrade] = field(default_factory=list)
    case_of: dict[str, str] = field(default_factory=dict)
    mpp_of: dict[str, float] = field(default_factory=dict)
    inputs: dict[str, SlideInput] = field(default_factory=dict)
    model_name: str = ""
    model_checksum: str | None = None
    card: ModelCard | None = None
    specimen: Specimen | None = None
    is_specimen_explicit: bool = False
    runs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_shifted(self) -> bool:
        """Whether the slides as a whole are out of distribution."""
        return detect_batch_shift(self.grades)

    @property
    def results(self) -> list[SlideGrade]:
        """`grades` after the batch check, most urgent first."""
        return sort_by_urgency(map(mark_shifted, self.grades)) if self.is_shifted else self.grades

    def index_grades(self) -> dict[str, SlideGrade]:
        """Return `grades` by slide id."""
        return {grade.slide_id: grade for grade in self.grades}

    def get_content_digest(self, slide_id: str) -> str | None:
        """Return the digest of the slide's content, or None if it is unknown."""
        return self.inputs[slide_id].content if slide_id in self.inputs else None

    def get_content_digests(self) -> dict[str, str | None]:
        """Return `get_content_digest` of every slide that has a result."""
        return {grade.slide_id: self.get_content_digest(grade.slide_id) for grade in self.grades}


_RECORD_ADAPTER = TypeAdapter(ResultsRecord)


def write_record(directory: Path, record: ResultsRecord) -> None:
    """Replace the record of the results directory `directory` atomically."""
    write_text(directory / paths.WORKLIST, json.dumps(record, default=vars, allow_nan=False))


def read_record(directory: Path) -> ResultsRecord:
    """Read the record of a results directory. Nothing is written.

    A record of release 0.2.0, or a missing one, is completed from the slides' own files.

    Returns:
        The record, which is empty if `directory` holds no results.

    Raises:
        OutputError: The record is damaged, or was written by a later release.
    """
    path = directory / paths.WORKLIST
    try:
        stored = json.loads(path.read_bytes())
        version = stored.get("format_version", 1)
        if version > FORMAT_VERSION:
            raise OutputError(
                f"{path}: has format version {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade gleason."
            )
        record = _RECORD_ADAPTER.validate_python(stored)
    except (FileNotFoundError, NotADirectoryError):
        version, record = 1, ResultsRecord()
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise OutputError(
            f"{path}: is damaged. Restore it; or delete it and grade again with --table, which "
            "recovers the results from the slides' reports."
        ) from error
    return record if version == FORMAT_VERSION else _migrate_record(directory, record)


def _migrate_record(directory: Path, record: ResultsRecord) -> ResultsRecord:
    """Release 0.2.0 listed only the last batch, but left the slide files of earlier ones."""
    slides: dict[str, SlideViewerData] = {}
    for path in sorted((directory / paths.SLIDES).glob(f"*/{paths.VIEWER_DATA}")):
        with suppress(OutputError):
            data = read_viewer_data(path.parent)
            if path.parent.name == paths.sanitise_file_name(data.grade.slide_id):
                slides[data.grade.slide_id] = data
    listed = record.index_grades()
    # The last batch decides the model, unless all of it failed.
    models = {key: data.model for key, data in slides.items() if data.grade.status != "failed"}
    model_names = Counter([models[key] for key in listed if key in models] or models.values())
    model_name = model_names.most_common(1)[0][0] if model_names else ""
    grades = {key: data.grade for key, data in slides.items() if data.model == model_name} | listed
    # A table's id with a suffix was stored both with and without it.
    case_of = {
        slide_id: case_id
        for slide_id, case_id in record.case_of.items()
        if slide_id in grades
        or (stem := parse_slide_id(slide_id)) == slide_id
        or stem not in record.case_of
    }
    return replace(
        record,
        grades=sort_by_urgency(map(_reject_other_stain, grades.values())),
        case_of=case_of,
        inputs={
            slide_id: SlideInput(content=data.file.digest, mpp=data.file.mpp)
            for slide_id, data in slides.items()
            if data.file
        },
        model_name=model_name,
        specimen=_read_index_specimen(directory),
    )


def _reject_other_stain(grade: SlideGrade) -> SlideGrade:
    """Release 0.2.0 graded slides that are not H&E."""
    if grade.status == "ok" and grade.quality and not grade.quality.looks_like_he:
        return SlideGrade(grade.slide_id, "failed", "the stain is not H&E", quality=grade.quality)
    return grade


def _read_index_specimen(directory: Path) -> Specimen | None:
    """Release 0.2.0 stored the specimen type only in the heading of its pages."""
    with suppress(OSError):
        page = (directory / paths.INDEX).read_bytes()
        if match := re.search(rb'class="eyebrow">Prostate (biopsy|prostatectomy)', page):
            return "biopsy" if match[1] == b"biopsy" else "prostatectomy"
    return None

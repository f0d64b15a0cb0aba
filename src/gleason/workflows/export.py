"""The `export` verb: the results of DICOM slides as objects in their own studies."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from gleason.errors import OutputError, SettingsError, SlideError
from gleason.files import claim_output_directory, compute_value_digest, write_csv
from gleason.grading.corrections import read_reader_grades
from gleason.grading.record import ResultsRecord, read_record
from gleason.path_types import StrPath
from gleason.reports import paths
from gleason.reports.exports.viewer_data import (
    SlideViewerData,
    find_unchanged_source,
    read_maps,
    read_viewer_data,
)
from gleason.results import ReaderGrade, SlideGrade, SlideSummary, TileMaps
from gleason.runtime.progress import track_progress
from gleason.slides.discovery import SlideSource

EXPORT_TABLE = "exports.csv"
OBJECT_DIRECTORY = "dicom"
EXPORT_COLUMNS = ("slide_id", "status", "message", "report", "segmentations")


@dataclass(frozen=True)
class SlideExport(SlideSummary):
    """A row of exports.csv. `report` is the SR and `segmentations` are the SEG files."""

    report: Path | None = None
    segmentations: tuple[Path, ...] = ()


class _NothingExportedError(Exception):
    """Makes `claim_output_directory` restore the output directory."""


def export(graded: StrPath, *, format: str = "dicom", out: StrPath) -> list[SlideExport]:
    """Write a TID 1500 SR and a SEG for each DICOM slide of a results directory.

    The objects belong to the slide's study, so they carry the patient's identity. `out` receives
    them under `dicom/`, with `exports.csv`. Objects of an earlier export that this one does not
    list are removed.

    Args:
        graded: The output directory of `grade`, which is only read.
        format: The format to write. Only "dicom" is supported.
        out: The output directory.

    Returns:
        One result per slide, sorted by slide id. A slide that cannot be exported is `failed`, with
        a message that says what is missing. If every slide fails, `out` is not changed.

    Raises:
        SettingsError: `format` is unknown, highdicom is missing, or `graded` holds no results.
        OutputError: The record is damaged, or `out` holds a file that would be lost.
        TableError: The readers' grades cannot be parsed.
    """
    if format != "dicom":
        raise SettingsError(f"--format must be 'dicom'; got {format!r}.")
    if not find_spec("highdicom"):
        raise SettingsError(
            "--format dicom requires highdicom, which is in the 'dicom' extra. "
            'Run `pip install ".[dicom]"` in the directory of gleason\'s source.'
        )
    directory, output_directory = Path(graded), Path(out)
    record = read_record(directory)
    if not record.grades:
        raise SettingsError(f"{directory}: holds no results. Give the --out of `gleason grade`.")
    readings = read_reader_grades(directory / paths.CORRECTIONS, record.get_content_digests())
    grades = sorted(record.results, key=lambda grade: grade.slide_id)
    exports: list[SlideExport] = []
    with (
        suppress(_NothingExportedError),
        claim_output_directory(output_directory, "export", inputs=[directory]),
    ):
        with track_progress("Exporting", len(grades)) as report_progress:
            for grade in grades:
                report_progress(len(exports), grade.slide_id)
                reading = readings.get(grade.slide_id)
                exports.append(_export_slide(directory, record, grade, reading, output_directory))
        if not any(slide.report for slide in exports):
            raise _NothingExportedError
        _write_table(output_directory, exports)
        current = {path for slide in exports for path in (slide.report, *slide.segmentations)}
        _remove_stale_objects(output_directory / OBJECT_DIRECTORY, current)
    return exports


def _export_slide(
    directory: Path,
    record: ResultsRecord,
    grade: SlideGrade,
    reading: ReaderGrade | None,
    output_directory: Path,
) -> SlideExport:
    from gleason.reports.exports.dicom.slide import write_slide_objects
    from gleason.reports.exports.dicom.structured_report import SlideResult

    slide_id = grade.slide_id
    slide_directory = directory / paths.get_slide_directory(slide_id)
    target = output_directory / OBJECT_DIRECTORY / paths.sanitise_file_name(slide_id)
    try:
        data, maps = _read_slide_files(slide_directory, grade)
        source, digest = _find_dicom_source(data, slide_directory, record)
        result = SlideResult(
            grade=grade,
            reading=reading,
            model_name=data.model,
            caveats=data.caveats,
            coverage=data.coverage,
            identity=compute_value_digest([slide_id, digest]),
        )
        report, segmentations, notes = write_slide_objects(target, source, result, maps)
    except SlideError as error:
        return SlideExport(slide_id, "failed", f"{slide_id}: {error}")
    return SlideExport(
        slide_id, "ok", "; ".join(notes), report=report, segmentations=tuple(segmentations)
    )


def _read_slide_files(
    slide_directory: Path, grade: SlideGrade
) -> tuple[SlideViewerData, TileMaps | None]:
    """A damaged file fails its own slide only."""
    has_maps = any((slide_directory / name).exists() for name in (paths.MAPS, paths.TILES))
    try:
        maps = read_maps(slide_directory / paths.MAPS) if has_maps else None
        return read_viewer_data(slide_directory), maps if grade.status == "ok" else None
    except OutputError as error:
        raise SlideError(str(error)) from error


def _find_dicom_source(
    data: SlideViewerData, slide_directory: Path, record: ResultsRecord
) -> tuple[SlideSource, str]:
    """Return the files that were graded, and their digest."""
    slide_id, file = data.grade.slide_id, data.file
    if not file:
        raise SlideError(
            "the result has no slide file, so there is no DICOM study to add it to. "
            "Grade the DICOM slide itself, not its features."
        )
    if (suffix := Path(file.path).suffix.lower()) != ".dcm":
        raise SlideError(
            f"a {suffix} file has no DICOM patient, study, image UID or frame of reference. "
            "Convert it to DICOM (with wsidicomizer, for example), and grade the converted slide."
        )
    if record.get_content_digest(slide_id) not in (None, file.digest):
        raise SlideError("the slide's file changed while it was graded. Grade it again.")
    candidates = tuple(file.get_candidate_sources(slide_id, slide_directory))
    return find_unchanged_source(candidates, file.digest), file.digest


def _write_table(output_directory: Path, exports: Sequence[SlideExport]) -> None:
    def format_paths(*files: Path | None) -> str:
        return " ".join(file.relative_to(output_directory).as_posix() for file in files if file)

    rows = (
        vars(slide)
        | {
            "report": format_paths(slide.report),
            "segmentations": format_paths(*slide.segmentations),
        }
        for slide in exports
    )
    write_csv(output_directory / EXPORT_TABLE, EXPORT_COLUMNS, rows)


def _remove_stale_objects(directory: Path, current: Collection[Path | None]) -> None:
    """Remove the objects of results that no longer stand. Files with other names are kept."""
    from gleason.reports.exports.dicom.slide import FILE_PATTERNS

    for path in [path for pattern in FILE_PATTERNS for path in directory.glob(f"*/{pattern}")]:
        if path not in current:
            try:
                path.unlink()
            except OSError as error:
                raise OutputError(f"{path}: cannot be removed ({error.strerror}).") from error
            with suppress(OSError):
                path.parent.rmdir()

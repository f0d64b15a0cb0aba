"""`suggest`: the graded slides that are most worth labelling next."""

from pathlib import Path

from gleason.adaptation.suggestion import Suggestion, select_suggestions
from gleason.errors import SettingsError
from gleason.files import claim_output_directory, write_csv
from gleason.grading.corrections import read_reader_grades
from gleason.grading.record import read_record
from gleason.path_types import StrPath
from gleason.reports import paths


def suggest(graded: StrPath, *, count: int, out: StrPath | None = None) -> list[Suggestion]:
    """Select uncertain and diverse slides to label, and list them in `out/suggestions.csv`.

    Slides that have been read in the viewer, or that trained the model, are not suggested.

    Args:
        graded: The output directory of `grade`.
        count: The number of slides to suggest.
        out: The output directory. Default: `graded`.

    Returns:
        Up to `count` rows of `slide_id`, `rank` and `reason`, most useful first.

    Raises:
        SettingsError: `count` is below 1, or `graded` holds no unlabelled result.
        OutputError: `graded` is corrupt, or the table would replace another file.
    """
    if count < 1:
        raise SettingsError(f"--count must be at least 1; got {count}.")
    record, directory = read_record(Path(graded)), Path(out or graded)
    readings = read_reader_grades(Path(graded) / paths.CORRECTIONS, record.get_content_digests())
    candidates = [
        grade
        for grade in record.results
        if grade.status == "ok" and grade.slide_id not in readings and not grade.used_in_training
    ]
    if not candidates:
        raise SettingsError(
            f"{graded}: holds no graded slide without a label. Give the --out of `gleason grade`."
        )
    suggestions = select_suggestions(candidates, count)
    with claim_output_directory(directory, "suggest"):
        rows = (suggestion._asdict() for suggestion in suggestions)
        write_csv(directory / "suggestions.csv", Suggestion._fields, rows)
    return suggestions

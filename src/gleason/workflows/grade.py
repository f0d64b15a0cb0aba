"""The `grade` verb: grades, cases and reports from slides or feature files."""

from typing import Unpack

from gleason.cohort.labels import ColumnConfig
from gleason.cohort.sources import Paths, resolve_paths
from gleason.configuration import validate_options
from gleason.errors import SettingsError
from gleason.extraction_config import ExtractionConfig
from gleason.grading.pipeline import BatchGrader, GradingConfig, grade_inputs
from gleason.options import GradeOptions
from gleason.path_types import StrPath
from gleason.results import SlideGrade


def grade(
    inputs: Paths, *, model: StrPath, out: StrPath, **options: Unpack[GradeOptions]
) -> list[SlideGrade]:
    """Grade slides, and add the results to those that `out` already holds.

    `out` receives `grades.csv`, `cases.csv` and `report.html`, which cover every batch, and a
    report for each slide and case. An input that has not changed is not graded again. With
    `watch=True`, inputs are graded as they arrive, until a KeyboardInterrupt.

    Args:
        inputs: Slides, feature files, or directories of them.
        model: A `model.safetensors`, or the directory of a training run.
        out: The results directory.
        **options: The flags of `gleason grade`, with underscores for hyphens.

    Returns:
        One result per input, sorted by slide id. A slide that cannot be graded has no grade, and
        a message that gives the cause. If every input fails, `out` is not changed.

    Raises:
        OutputError: `out` holds another model's results and `overwrite` is not set, or holds a
            file that would be lost.
        GleasonError: An option, the table or the model cannot be used, or there are no inputs.
    """
    options = validate_options(GradeOptions, options)
    if "case_column" in options and "table" not in options:
        raise SettingsError(f"--case-column {options['case_column']} requires --table.")
    if options.get("watch") and options.get("overwrite"):
        raise SettingsError(
            "--watch cannot be combined with --overwrite, which would grade every slide again at "
            "each restart. Run --overwrite once without --watch."
        )
    config = GradingConfig(
        extraction=ExtractionConfig.from_options(options),
        table=options.get("table"),
        columns=ColumnConfig(id=options.get("id_column"), case=options.get("case_column")),
        specimen=options.get("specimen"),
        overwrite=options.get("overwrite", False),
    )
    if options.get("watch"):
        from gleason.grading.watching import watch_inputs

        return watch_inputs(resolve_paths(inputs), BatchGrader(model, out, config))
    return grade_inputs(inputs, model, out, config)

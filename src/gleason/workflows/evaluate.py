"""`evaluate`: score tables of grades, from gleason or elsewhere, against labels."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from gleason.cohort.labels import LabelTable, read_labels, resolve_columns
from gleason.cohort.splits.groups import group_slides, resolve_group
from gleason.cohort.tables.table import TableSource, get_source_path
from gleason.configuration import validate_options
from gleason.errors import SettingsError, TableError
from gleason.evaluation.cohort_assessment import CohortAssessment
from gleason.evaluation.comparison import Comparison, compare_methods
from gleason.evaluation.config import EvaluationConfig
from gleason.evaluation.predictions import PredictionTable, read_predictions
from gleason.evaluation.selection import select_slides
from gleason.files import claim_output_directory
from gleason.options import EvaluateOptions
from gleason.path_types import StrPath
from gleason.provenance import build_provenance
from gleason.reports.pages.comparison import COMPARISON_NAME, write_comparison
from gleason.reports.pages.evaluation_files import REPORT_NAME
from gleason.reports.pages.run import write_evaluation

logger = logging.getLogger(__name__)

_DIRECTORY_TABLES = ("grades.csv", "predictions.csv")


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        assessment: The metrics of the first table of grades.
        notes: The rows and slides that the metrics do not cover, and other caveats.
        report: The path of report.html.
        metrics: The content of metrics.json.
        comparison: The paired comparison, if there were several tables of grades.
    """

    assessment: CohortAssessment = field(repr=False)
    notes: list[str]
    report: Path
    metrics: dict[str, Any] = field(repr=False)
    comparison: Comparison | None = field(repr=False)


def evaluate(
    grades: "TableSource | Sequence[TableSource] | Mapping[str, TableSource]",
    *,
    labels: TableSource,
    out: StrPath,
    **options: Unpack[EvaluateOptions],
) -> Evaluation:
    """Score predicted grades, and write metrics.json, report.html and `figures/` to `out`.

    Slides that trained or calibrated a model are left out and counted.

    Args:
        grades: A graded directory, a run, a table of predictions or a pandas DataFrame. Several,
            in a list or a dictionary by name, are scored on the slides that they share. Each is
            then compared with the first, and comparison.csv is also written.
        labels: A CSV, TSV or XLSX file, or a pandas DataFrame, of reference grades.
        out: The output directory.
        **options: `prediction_column` names a column of `grades`, and the other column options
            name columns of `labels`. `group` is a column or a table of ids and groups.

    Returns:
        The metrics, the notes and the path of the report.

    Raises:
        TableError: A table is unreadable or ambiguous, or no slide is left to score.
        SettingsError: An option is invalid.
        OutputError: `out` holds an input, or a file of the same name that `evaluate` did not write.
    """
    options = validate_options(EvaluateOptions, options)
    config, prediction_column = (
        EvaluationConfig.from_options(options),
        options.get("prediction_column"),
    )
    group_column, group_sets = resolve_group(options.get("group"))
    columns, sources = resolve_columns(options, group_column), _name_sources(grades)
    table = read_labels(labels, columns)
    predictions = {
        name: read_predictions(source, columns.id, prediction_column)
        for name, source in sources.items()
    }
    for name, source in sources.items():
        _check_distinct_columns(table, predictions[name], is_same_object=source is labels)
    selection = select_slides(table, predictions)
    groups, notes = group_slides(selection.labels, group_sets), selection.notes
    if not options.get("group") and not any(label.patient for label in selection.labels):
        notes.append("There is no patient column, so intervals may be too narrow.")
    scored_columns = {name: list(predictions[name].grade_columns) for name in predictions}
    shared_arguments: dict[str, Any] = {
        "notes": notes,
        "left_out": selection.left_out,
        "provenance": build_provenance(
            options={"evaluation": config, "columns": columns, "prediction": prediction_column},
            seed=config.seed,
            labels=((label.slide_id, label.grade) for label in selection.labels),
        ),
        "extra_metrics": {
            "without_prediction": selection.left_out.get("without_prediction", 0),
            "scored_columns": scored_columns,
        },
    }

    directory, comparison = Path(out), None
    inputs = [table.path, options.get("group"), *(item.path for item in predictions.values())]
    with claim_output_directory(directory, "evaluate", inputs=inputs):
        if len(predictions) > 1:
            comparison = compare_methods(
                selection.labels, selection.grades, None, groups, config=config
            )
            assessment = comparison.methods[0].pooled
            metrics = write_comparison(directory, comparison, **shared_arguments)
        else:
            (name,) = predictions
            label_name = table.path.name if table.path else "the labels"
            assessment, metrics = write_evaluation(
                directory,
                selection.labels,
                selection.grades[name],
                title=f"{name} ({', '.join(scored_columns[name])}) against {label_name}",
                config=config,
                groups=groups,
                **shared_arguments,
            )
            (directory / COMPARISON_NAME).unlink(missing_ok=True)
    for note in notes:
        logger.warning(note)
    return Evaluation(
        assessment=assessment,
        notes=notes,
        report=directory / REPORT_NAME,
        metrics=metrics,
        comparison=comparison,
    )


def _check_distinct_columns(
    labels: LabelTable, predictions: PredictionTable, *, is_same_object: bool
) -> None:
    is_same_file = labels.path and predictions.path and labels.path.samefile(predictions.path)
    shared = set(labels.grade_columns) & set(predictions.grade_columns)
    if shared and (is_same_object or is_same_file):
        raise TableError(
            f"{labels.path or 'DataFrame'}: the column {min(shared)!r} would be scored against "
            "itself. Name the two columns with --grade-column and --prediction-column."
        )


def _name_sources(
    grades: "TableSource | Sequence[TableSource] | Mapping[str, TableSource]",
) -> dict[str, TableSource]:
    """Return each table under its key, or else under the shortest name that is unique."""
    if isinstance(grades, Mapping):
        names, sources = list(map(str, grades)), list(map(_resolve_table, grades.values()))
    else:
        sources = list(
            map(_resolve_table, grades if isinstance(grades, list | tuple) else [grades])
        )
        for depth in (1, 2):
            names = [_get_source_name(source, depth) for source in sources]
            if len(set(names)) == len(names):
                break
        else:
            names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    if not sources:
        raise SettingsError("`grades` is empty. Give at least one table of predictions.")
    return dict(zip(names, sources, strict=True))


def _resolve_table(source: TableSource) -> TableSource:
    """Return the grades.csv of a graded directory, the predictions.csv of a run, or `source`."""
    path = get_source_path(source)
    if path is None or not path.is_dir():
        return source
    candidates = [path / name for name in _DIRECTORY_TABLES]
    return next((table for table in candidates if table.exists()), candidates[0])


def _get_source_name(source: TableSource, depth: int) -> str:
    path = get_source_path(source)
    if path is None:
        return "predictions"
    path = path.resolve()
    return "/".join((path.parent if path.name in _DIRECTORY_TABLES else path).parts[-depth:])

"""Reading predicted grades: gleason's grades.csv and predictions.csv, or any table of grades."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast, get_args

from gleason.cohort.tables import columns
from gleason.cohort.tables.cells import is_missing, parse_flag, parse_number
from gleason.cohort.tables.grade_columns import (
    GRADE_COLUMN_NAMES,
    GradeColumns,
    GradeProblem,
    check_columns_agree,
    contains_grades,
    find_grade_columns,
)
from gleason.cohort.tables.table import Row, Table, TableSource, get_source_path, read_table
from gleason.errors import TableError
from gleason.grades import GRADES
from gleason.results import OUT_OF_DISTRIBUTION_REASON, SlideGrade, Status

_OPTION = "--prediction-column"
_NO_GRADE_COLUMN = f"no column holds predicted grades. Name it with {_OPTION}."
_PROBABILITY_TEMPLATES = ("p{}", "prob_{}", "probability_{}")
_GLEASON_COLUMNS = ("status", "message", "isup_grade", "grade_set", "review_reason")
_OPTIONAL_COLUMNS = (
    *("status", "message", "grade_set", "review", "review_reason"),
    *("out_of_distribution", "used_in_training"),
)
_METADATA_NAMES = (
    *(*columns.ID, *columns.PATIENT, *columns.CASE, *columns.CENTRE),
    *(*columns.MPP, *columns.FOLD, *_OPTIONAL_COLUMNS),
)
# Release 0.2.0 has no used_in_training column, and states this in the message.
_TRAINED_MESSAGE = "the model was trained on this slide"


@dataclass(frozen=True)
class PredictionTable:
    """One prediction per slide, and the headers of the columns that the grades were read from.

    `path` is None for a DataFrame.
    """

    path: Path | None
    grades: list[SlideGrade]
    grade_columns: tuple[str, ...]


def read_predictions(
    source: TableSource, id_column: str | None = None, prediction_column: str | None = None
) -> PredictionTable:
    """Read predicted grades, with their probabilities, grade sets and flags where present.

    Ids stay as they are written. A row without a readable grade is a slide that failed.

    Args:
        source: A CSV, TSV or XLSX file, or a pandas DataFrame.
        id_column: A name to try before the recognised names of the id column.
        prediction_column: The column to score. It is required if several could be meant.

    Raises:
        TableError: The table is unreadable, or the column of predictions is ambiguous.
    """
    id_names = [id_column, *columns.ID] if id_column else columns.ID
    if prediction_column:
        remedy = f"there is no column {prediction_column!r}."
        table = read_table(source, id_names, [prediction_column], remedy)
    else:
        names = [*columns.PREDICTION, *GRADE_COLUMN_NAMES]
        table = read_table(source, id_names, names, _NO_GRADE_COLUMN)
    probability_columns = [
        table.find_column([template.format(grade) for template in _PROBABILITY_TEMPLATES])
        for grade in GRADES
    ]
    grade_columns = _select_grade_columns(table, prediction_column, probability_columns)
    optional = {name: table.find_column([name]) for name in _OPTIONAL_COLUMNS}
    is_gleason_table = _is_gleason_table(table)
    # Each row of a run's predictions.csv comes from a fold that did not train on that slide.
    is_out_of_fold = is_gleason_table and table.find_column(["fold"]) is not None

    def read_row(row: Row) -> SlideGrade:
        cells = {name: row[column] for name, column in optional.items()}
        status, messages = cells["status"].casefold(), cells["message"] + cells["review_reason"]
        if status != "ok" and status in get_args(Status):
            return SlideGrade(row.written_id, cast(Status, status), cells["message"])
        constraint = grade_columns.read_grade(row)
        if constraint is GradeProblem.CONFLICT:
            # Scoring only the rows that agree would be perfect if one column holds the labels.
            raise TableError(
                f"{table.name}: the columns {table.format_columns(grade_columns.indices)} give "
                f"different grades for {row}. Choose the one to score with {_OPTION}."
            )
        if isinstance(constraint, GradeProblem):
            return SlideGrade(row.written_id, "failed", str(constraint))
        is_trained = parse_flag(cells["used_in_training"]) or _TRAINED_MESSAGE in messages.lower()
        return SlideGrade(
            row.written_id,
            "ok",
            cells["message"],
            isup_grade=constraint.grade,
            probabilities=_read_probabilities(table, row, probability_columns),
            grade_set=_read_grade_set(table, row, optional["grade_set"]),
            review_reasons=(cells["review_reason"] or "flagged for review",)
            if parse_flag(cells["review"])
            else (),
            out_of_distribution=parse_flag(cells["out_of_distribution"])
            or OUT_OF_DISTRIBUTION_REASON in messages.lower(),
            used_in_training=is_trained and not is_out_of_fold,
        )

    grades = list(table.index_by_slide(read_row).values())
    roles: dict[str, Iterable[int | None]] = {"prediction": grade_columns.indices}
    if not is_gleason_table:
        roles["probabilities"] = [] if None in probability_columns else probability_columns
        roles["status and flags"] = optional.values()
    table.log_mapping(roles, list_ignored=not is_gleason_table)
    headers = tuple(table.header[column] for column in grade_columns.indices)
    return PredictionTable(get_source_path(source), grades, headers)


def _is_gleason_table(table: Table) -> bool:
    return all(columns.match_columns(table.header, [name]) for name in _GLEASON_COLUMNS)


def _select_grade_columns(
    table: Table, requested: str | None, probability_columns: list[int | None]
) -> GradeColumns:
    """Return the requested column, or the only one that can hold the predictions."""
    if requested:
        return GradeColumns(table, grade=table.find_column((), requested))
    if _is_gleason_table(table):
        return GradeColumns(table, grade=table.find_column(["isup_grade"]))
    if named := columns.match_columns(table.header, columns.PREDICTION):
        named = [column for column in named if contains_grades(table, column)] or named
        check_columns_agree(table, named, _OPTION)
        return GradeColumns(table, grade=named[0])

    grade_columns = find_grade_columns(table, None, _OPTION)
    if grade_columns is None:
        raise TableError(f"{table.name}: {_NO_GRADE_COLUMN}")
    known = {*grade_columns.indices, *probability_columns}
    known.update(columns.match_columns(table.header, [*_METADATA_NAMES, *columns.GRADE]))
    alternatives = [
        column
        for column, name in enumerate(table.header)
        if name.strip() and column not in known and _could_be_predictions(table, column)
    ]
    if alternatives:
        candidates = table.format_columns([*grade_columns.indices, *alternatives])
        raise TableError(
            f"{table.name}: any of the columns {candidates} could hold the predictions. "
            f"Choose the one to score with {_OPTION}."
        )
    return grade_columns


def _could_be_predictions(table: Table, column: int) -> bool:
    """Return whether `column` holds grades, or a regression output on the scale of grades."""
    if contains_grades(table, column):
        return True
    numbers = [parse_number(text) for row in table.rows if not is_missing(text := row[column])]
    values = [number for number in numbers if number is not None]
    return len(values) == len(numbers) > 0 and min(values) > -1 and 1 < max(values) < len(GRADES)


def _read_probabilities(table: Table, row: Row, indices: list[int | None]) -> tuple[float, ...]:
    if None in indices:
        return ()
    texts = [row[column] for column in indices]
    if all(map(is_missing, texts)):
        return ()
    values = tuple(p for text in texts if (p := parse_number(text)) is not None and 0 <= p <= 1)
    if len(values) < len(GRADES):
        raise TableError(
            f"{table.name}: p0 to p5 of {row} are not all numbers from 0 to 1. "
            "Give probabilities, or remove those columns."
        )
    return values


def _read_grade_set(table: Table, row: Row, column: int | None) -> tuple[int, ...]:
    if is_missing(row[column]):
        return ()
    numbers = [parse_number(text) for text in re.findall(r"[^\s,;()\[\]{}]+", row[column])]
    if not all(number in GRADES for number in numbers):
        raise TableError(
            f"{table.name}: the grade_set of {row} is {row[column]!r}. "
            "List grades from 0 to 5, such as '1 2 3', or remove that column."
        )
    return tuple(grade for grade in GRADES if grade in numbers)

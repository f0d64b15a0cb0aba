"""A fold, and the tables in which folds are saved and supplied."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gleason.cohort.tables import columns
from gleason.cohort.tables.cells import parse_number
from gleason.cohort.tables.metadata_columns import find_fold_column, parse_partition
from gleason.cohort.tables.table import read_table
from gleason.errors import TableError
from gleason.files import write_csv
from gleason.formatting import format_truncated_list

MAX_FOLDS = 200
PARTITIONS = ("train", "validation", "test")

_PER_FOLD_COLUMN = re.compile(r"fold \d+")

PartitionMap = dict[str, str]
"""The partition of one fold that each slide is in."""


@dataclass(frozen=True)
class Fold:
    """The sorted slide ids in each partition of one fold."""

    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]

    @classmethod
    def from_partitions(cls, partitions: PartitionMap) -> "Fold":
        """Build a fold from each slide's partition."""
        slides = sorted(partitions)
        return cls(*(tuple(s for s in slides if partitions[s] == name) for name in PARTITIONS))

    @property
    def partitions(self) -> PartitionMap:
        return {slide: name for name in PARTITIONS for slide in getattr(self, name)}


def write_folds(path: Path, folds: Sequence[Fold], groups: Mapping[str, str]) -> None:
    """Write each slide of `groups` with its group and its partition in each of `folds`."""
    partitions = {f"fold_{index}": fold.partitions for index, fold in enumerate(folds)}
    rows = (
        {"slide_id": slide, "group": groups[slide]}
        | {column: values.get(slide) for column, values in partitions.items()}
        for slide in sorted(groups)
    )
    write_csv(path, ["slide_id", "group", *partitions], rows)


def read_folds(path: Path, slide_ids: Collection[str] = ()) -> list[PartitionMap]:
    """Read one column of partitions per fold (`fold_0`, `fold_1`, ...), or one `fold` column.

    Args:
        path: The table.
        slide_ids: The labelled slides, which decide whether a row `a.png` names `a` or `a.png`.

    Raises:
        TableError: The table is unreadable, or its values are neither folds nor partitions.
    """
    names: columns.ColumnNames = [_PER_FOLD_COLUMN, *columns.FOLD]
    table = read_table(path, columns.ID, names, "no column holds folds. Call it fold.")

    def read_values(column: int | None) -> dict[str, str]:
        cells = table.read_categories(column)
        values = table.index_by_slide(lambda row: cells.get(row.number), slide_ids)
        return {slide: value for slide, value in values.items() if value}

    if per_fold := columns.match_columns(table.header, [_PER_FOLD_COLUMN]):
        table.log_mapping({"folds": per_fold})
        return [_parse_partitions(read_values(column), str(path)) for column in per_fold]
    column = find_fold_column(table)
    table.log_mapping({"fold": [column]})
    return parse_fold_column(read_values(column), str(path))


def parse_fold_column(values: Mapping[str, str], source: str) -> list[PartitionMap]:
    """Parse a column that gives either each slide's test fold or its partition in one split.

    Args:
        values: The column's text by slide id.
        source: Where the column is, for error messages.

    Raises:
        TableError: The column mixes both forms, or has too few or too many folds.
    """
    if any(map(parse_partition, values.values())):
        return [_parse_partitions(values, source)]
    keys = {slide: _get_sort_key(value) for slide, value in values.items()}
    if negative := [f"{slide} ({values[slide]})" for slide, key in keys.items() if key[0] < 0]:
        # -1 often marks a held-out slide, which the other folds would train on.
        raise TableError(
            f"{source}: negative fold numbers are ambiguous: {format_truncated_list(negative)}. "
            "Number the folds from 0, and empty the cell of a slide that no fold should use."
        )
    folds = sorted(set(keys.values()))
    if not 2 <= len(folds) <= MAX_FOLDS:
        raise TableError(
            f"{source}: expected 2 to {MAX_FOLDS} folds, got {len(folds):,}. "
            "Give each slide its fold's number, or train, validation or test."
        )
    return [{s: "test" if key == fold else "train" for s, key in keys.items()} for fold in folds]


def _get_sort_key(value: str) -> tuple[float, str]:
    """Fold 2.0 is fold 2, and sorts before fold 10."""
    number = parse_number(value)
    return (0, value) if number is None else (number, "")


def _parse_partitions(values: Mapping[str, str], source: str) -> PartitionMap:
    partitions = {slide: name for slide, text in values.items() if (name := parse_partition(text))}
    if invalid := [f"{slide} ({values[slide]!r})" for slide in values if slide not in partitions]:
        raise TableError(
            f"{source}: write train, validation or test for {format_truncated_list(invalid)}."
        )
    return partitions

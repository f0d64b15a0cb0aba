"""The columns that give a slide's patient, case, group, centre, resolution and fold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from gleason.cohort.tables import columns
from gleason.cohort.tables.cells import is_missing, parse_number
from gleason.cohort.tables.table import Row, Table
from gleason.errors import TableError
from gleason.formatting import format_truncated_list

MAX_SUBGROUPS = 100

_PARTITION_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "val", "valid"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class MetadataColumns:
    """The indices of a label table's optional columns. `subgroups` maps names to indices."""

    table: Table
    patient: int | None
    case: int | None
    group: int | None
    centre: int | None
    mpp: int | None
    fold: int | None
    subgroups: dict[str, int | None]

    @classmethod
    def find(
        cls,
        table: Table,
        *,
        patient: str | None,
        case: str | None,
        group: str | None,
        centre: str | None,
        subgroups: Sequence[str],
    ) -> Self:
        """Find the columns, given the names that the user requested or None.

        Without a patient column, the case column is used as the patient.

        Raises:
            TableError: A requested column is absent, or a name is ambiguous.
        """
        patient_column = table.find_identifier_column(columns.PATIENT, patient)
        case_column = table.find_identifier_column(columns.CASE, case)
        return cls(
            table,
            patient=case_column if patient_column is None else patient_column,
            case=case_column,
            group=table.find_column((), group),
            centre=table.find_column(columns.CENTRE, centre),
            mpp=table.find_column(columns.MPP),
            fold=find_fold_column(table),
            subgroups={name: table.find_column((), name) for name in subgroups},
        )

    @property
    def roles(self) -> dict[str, list[int | None]]:
        """The columns by role, as `Table.log_mapping` takes them."""
        names = ("patient", "case", "group", "centre", "mpp", "fold")
        roles = {name: [getattr(self, name)] for name in names}
        return roles | {"subgroups": list(self.subgroups.values())}

    def read_rows(self, rows: Sequence[Row]) -> dict[int, dict[str, object]]:
        """Return the `Label` fields of each of `rows`, by row number.

        Raises:
            TableError: A row has no patient or case while others do or has an invalid mpp, or a
                subgroup column has over `MAX_SUBGROUPS` values.
        """
        table = self.table
        required_rows = () if is_corrections_table(table) else rows
        values = {
            "case": table.read_identifiers(self.case, "case", required_rows),
            "patient": table.read_identifiers(self.patient, "patient", required_rows),
            "group": read_group_ids(table, self.group, rows),
            "centre": table.read_categories(self.centre),
            "fold": table.read_categories(self.fold),
        }
        subgroups = {name: table.read_categories(index) for name, index in self.subgroups.items()}
        for name, cells in subgroups.items():
            if (count := len(set(cells.values()))) > MAX_SUBGROUPS:
                raise TableError(
                    f"{table.name}: --subgroup {name!r} has {count:,} different values, and the "
                    f"limit is {MAX_SUBGROUPS}. Add a column that groups them into ranges."
                )
        return {
            row.number: {
                **{name: cells.get(row.number) for name, cells in values.items()},
                "mpp": read_mpp(table, row, self.mpp),
                "subgroups": tuple((n, cells.get(row.number)) for n, cells in subgroups.items()),
            }
            for row in rows
        }


def is_corrections_table(table: Table) -> bool:
    """Return whether the viewer wrote `table`. Its empty cells are never merged cells."""
    return {"model_said", "read_at"} <= set(table.header)


def parse_partition(text: str) -> str | None:
    """Return the partition that `text` names (`train`, `validation` or `test`), or None."""
    return _PARTITION_ALIASES.get(columns.fold_text(text).strip(" ."))


def find_fold_column(table: Table) -> int | None:
    """Return the column that assigns slides to folds, or None.

    A single column that holds both `train` and `test` takes precedence whatever its name, since
    ignoring it would train on a declared test set.
    """

    def declares_test_set(column: int) -> bool:
        texts = {row.cells[column] for row in table.rows if column < len(row.cells)}
        return {"train", "test"} <= set(map(parse_partition, texts))

    declared = [column for column in range(len(table.header)) if declares_test_set(column)]
    return declared[0] if len(declared) == 1 else table.find_column(columns.FOLD)


def find_case_column(table: Table, requested: str | None) -> int | None:
    """Return the `requested` column, or else a recognised case column, or else the patient's."""
    return table.find_identifier_column([*columns.CASE, *columns.PATIENT], requested)


def read_case_ids(table: Table, column: int | None) -> dict[int, str]:
    """Return each slide's case by row number.

    Raises:
        TableError: A slide has no case, or one case has slides of several patients.
    """
    cases = table.read_identifiers(column, "case", [row for row in table.rows if row.slide_id])
    patients = table.read_identifiers(table.find_identifier_column(columns.PATIENT), "patient")
    patients_by_case = defaultdict(set)
    for number in cases.keys() & patients.keys():
        patients_by_case[cases[number]].add(patients[number])
    if shared := sorted(case for case, members in patients_by_case.items() if len(members) > 1):
        raise TableError(
            f"{table.name}: these cases have slides of several patients: "
            f"{format_truncated_list(shared)}. Give each case an id of its own, "
            "or name the right column with --case-column."
        )
    return cases


def read_group_ids(table: Table, column: int | None, rows: Sequence[Row]) -> dict[int, str]:
    """Return the group of each row that has one, by row number.

    Raises:
        TableError: Some of `rows` have no group and no group has two rows. That is what merged
            cells become in CSV, and such a column would keep no slides together.
    """
    groups = table.read_identifiers(column, "group")
    if groups and len(set(groups.values())) == len(groups):
        return table.read_identifiers(column, "group", rows)
    return groups


def read_mpp(table: Table, row: Row, column: int | None) -> float | None:
    """Return the row's microns per pixel, or None if the cell is empty.

    Raises:
        TableError: The cell is not a positive number.
    """
    if is_missing(row[column]):
        return None
    mpp = parse_number(row[column])
    if mpp is None or mpp <= 0:
        raise TableError(
            f"{table.name}: the mpp of {row} is {row[column]!r}. "
            "Write microns per pixel, such as 0.25, or leave it empty."
        )
    return mpp

"""The columns of a reader panel: one that names the reader (long), or one per reader (wide)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gleason.cohort.tables import columns
from gleason.cohort.tables.grade_columns import GradeColumns, check_grade_scale, contains_grades
from gleason.cohort.tables.table import Table

_SCORE_WORDS = frozenset(("gleason", "gs"))
_GROUP_WORDS = frozenset(("isup", "group", "gg", "ggg"))


@dataclass(frozen=True)
class ReaderColumns:
    """`name` is the column of a long table; `grades` holds a wide table's columns by reader."""

    name: int | None = None
    grades: dict[str, GradeColumns] = field(default_factory=dict)

    @property
    def indices(self) -> list[int | None]:
        return [self.name, *(index for reader in self.grades.values() for index in reader.indices)]


def find_reader_columns(table: Table, requested: Sequence[str]) -> ReaderColumns:
    """Return the panel's columns, which are empty for a table without readers.

    Args:
        table: The label table.
        requested: One column of reader names, or several columns of grades, or none to detect.

    Raises:
        TableError: A requested column is absent, or detected columns may not hold grade groups.
    """
    if len(requested) > 1:
        grades = {name: table.find_column((), name) for name in requested}
        return ReaderColumns(grades={n: GradeColumns(table, grade=c) for n, c in grades.items()})
    name_column = table.find_identifier_column(columns.READER, next(iter(requested), None))
    if name_column is not None:
        return ReaderColumns(name=name_column)
    return ReaderColumns(grades=_detect_wide_columns(table))


def _detect_wide_columns(table: Table) -> dict[str, GradeColumns]:
    """Columns such as `reader1_isup` and `reader1_gleason` belong to one reader."""
    roles_by_reader: dict[str, dict[str, int]] = {}
    vague_columns = []
    for column, name in enumerate(table.header):
        match = columns.READER_GRADE.fullmatch(columns.split_words(name))
        if match and contains_grades(table, column):
            table.find_column([name])  # Rejects two different columns of this name.
            words = set(match[0].split())
            role = "score" if words & _SCORE_WORDS and not words & _GROUP_WORDS else "grade"
            roles_by_reader.setdefault(match["reader"], {}).setdefault(role, column)
            if not words & (_SCORE_WORDS | _GROUP_WORDS):
                vague_columns.append(column)
    if len(roles_by_reader) < 2:
        return {}
    check_grade_scale(table, vague_columns, "--reader-column for each of them")
    return {
        table.header[min(roles.values())].strip(): GradeColumns(
            table, grade=roles.get("grade"), score=roles.get("score")
        )
        for roles in roles_by_reader.values()
    }

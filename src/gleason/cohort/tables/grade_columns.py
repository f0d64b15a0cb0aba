"""The columns that together give one grade per row, and are checked against each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from gleason.cohort.tables import columns
from gleason.cohort.tables.cells import is_missing, parse_number
from gleason.cohort.tables.notation import ANY_GRADE, GradeConstraint, join_patterns, parse_grade
from gleason.cohort.tables.table import Row, Table
from gleason.errors import TableError

GRADE_COLUMN_NAMES = (*columns.GRADE, *columns.SCORE, *columns.PRIMARY, *columns.VAGUE_GRADE)


class GradeProblem(StrEnum):
    """Why a row has no grade. Each value completes the phrase "left out because"."""

    EMPTY = "the grade is empty"
    INVALID = "the grade is not in a recognised notation, such as 2, GG2, 3+4, 7a or benign"
    CONFLICT = "score and grade conflict"


@dataclass(frozen=True)
class GradeColumns:
    """The indices of a table's grade group, Gleason score and pattern columns.

    If `is_requested`, the user named the `grade` column. It then decides alone, and a score is
    used only where it agrees.
    """

    table: Table
    grade: int | None = None
    score: int | None = None
    primary: int | None = None
    secondary: int | None = None
    is_requested: bool = False
    _cache: dict[tuple[str, ...], GradeConstraint | GradeProblem] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def indices(self) -> list[int]:
        candidates = (self.grade, self.score, self.primary, self.secondary)
        return list(dict.fromkeys(column for column in candidates if column is not None))

    def read_grade(self, row: Row) -> GradeConstraint | GradeProblem:
        """Return a constraint that allows exactly one grade, or the reason that there is none.

        Raises:
            TableError: The row gives only the Gleason sum 7.
        """
        cells = (row[self.grade], row[self.score], row[self.primary], row[self.secondary])
        if cells not in self._cache:
            self._cache[cells] = self._parse_cells(*cells)
        result = self._cache[cells]
        if isinstance(result, GradeConstraint) and len(result.grades) > 1:
            # Leaving these rows out would remove grade groups 2 and 3 from the cohort.
            raise TableError(
                f"{self.table.name}: the Gleason score 7 of {row} is ambiguous. "
                "Write 3+4 or 4+3 (or 7a or 7b), or empty the cell to leave the slide out."
            )
        return result

    def _parse_cells(
        self, grade_text: str, score_text: str, primary: str, secondary: str
    ) -> GradeConstraint | GradeProblem:
        grade = parse_grade(grade_text)
        scores = [
            parse_grade(text, gleason_column=True)
            for text in (score_text, join_patterns(primary, secondary))
        ]
        if self.is_requested:
            scores = [
                s for s in scores if s and grade and grade != ANY_GRADE and (s & grade).scores
            ]
        combined = ANY_GRADE
        for constraint in (grade, *scores):
            if constraint is None:
                return GradeProblem.INVALID
            combined &= constraint
        if combined == ANY_GRADE:
            return GradeProblem.EMPTY
        return combined if combined.scores else GradeProblem.CONFLICT


def find_grade_columns(table: Table, requested: str | None, option: str) -> GradeColumns | None:
    """Return the columns that hold grades, or None if the table has none.

    Args:
        table: The table to search.
        requested: The name of the column that the user chose, if any.
        option: The flag that chooses a column, for error messages.

    Raises:
        TableError: `requested` is absent, or the choice or meaning of a column is ambiguous.
    """
    if requested:
        grade = table.find_column((), requested)
    else:
        for names in (columns.GRADE, columns.SCORE):
            check_columns_agree(table, columns.match_columns(table.header, names), option)
        grade = table.find_column(columns.GRADE)
    score, primary, secondary = (
        next(iter(columns.match_columns(table.header, names)), None)
        if requested
        else table.find_column(names)
        for names in (columns.SCORE, columns.PRIMARY, columns.SECONDARY)
    )
    has_patterns = primary is not None and secondary is not None
    if grade is None and score is None and not has_patterns:
        grade = table.find_column(columns.VAGUE_GRADE)
        if grade is not None:
            check_grade_scale(table, [grade], option)
        elif primary is not None:
            raise TableError(
                f"{table.name}: there is a column of primary patterns and none of secondary ones. "
                f"Add gleason_secondary, or name a column of grades with {option}."
            )
        else:
            return None
    return GradeColumns(
        table,
        grade=grade,
        score=score,
        primary=primary if has_patterns else None,
        secondary=secondary if has_patterns else None,
        is_requested=bool(requested),
    )


def check_columns_agree(table: Table, candidates: Sequence[int], option: str) -> None:
    """Raise `TableError` if two of the `candidates` give different grades in some row."""
    for other in candidates[1:]:
        for row in table.rows:
            first, second = parse_grade(row[candidates[0]]), parse_grade(row[other])
            if first and second and not (first & second).scores:
                raise TableError(
                    f"{table.name}: two columns, {table.format_columns([candidates[0], other])}, "
                    f"give different grades, first for {row}. Choose one with {option}."
                )


def check_grade_scale(table: Table, candidates: Iterable[int], option: str) -> None:
    """Raise `TableError` if vaguely named columns could hold patterns or a cancer flag."""
    candidates = list(candidates)
    texts = {row[column] for row in table.rows for column in candidates}
    cancers = [t for t in texts if (c := parse_grade(t)) and c.scores and 0 not in c.grades]
    numbers = {parse_number(text) for text in cancers}
    for values, meaning in (
        ({1}, "0 and 1 for benign and cancer"),
        ({3, 4, 5}, "Gleason patterns"),
    ):
        if numbers and numbers <= values:
            raise TableError(
                f"{table.name}: the values in {table.format_columns(candidates)} could be "
                f"{meaning}. If they are ISUP grade groups, confirm that with {option}."
            )


def contains_grades(table: Table, column: int) -> bool:
    """Return whether most of the non-missing cells of `column` parse as grades."""
    texts = [text for row in table.rows if not is_missing(text := row[column])]
    valid = {text for text in set(texts) if parse_grade(text)}
    return sum(text in valid for text in texts) > len(texts) / 2

"""Tables with a slide id in each row, whose columns are found by name."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from gleason.cohort.tables.cells import is_ditto, is_placeholder
from gleason.cohort.tables.columns import ColumnNames, fold_text, match_columns, normalise_name
from gleason.cohort.tables.sheets import Cells, read_dataframe_rows, read_rows
from gleason.errors import TableError
from gleason.files import unescape_formula
from gleason.formatting import format_count, format_truncated_list
from gleason.ids import parse_slide_id
from gleason.path_types import StrPath

if TYPE_CHECKING:
    from pandas import DataFrame

logger = logging.getLogger(__name__)

T = TypeVar("T")
TableSource: TypeAlias = "StrPath | DataFrame"

_SUMMARY = re.compile(
    r"((grand |sub-? ?)?totals?|sum|summe|gesamt|mean|average|count)"
    r"( \(?(n|number|slides|cases|patients|rows)\)?)?([:= ]+\(?(n ?= ?)?\d+( \w+)?\)?|[:.])?"
    r"|.+ (total|count)|n ?= ?\d+"
)
_COUNT = re.compile(r"(n ?= ?)?\d+([.,]\d+)?( \w+)?|")


@dataclass(frozen=True)
class Row:
    """One row of a table. Indexing by a column of None gives an empty cell.

    Attributes:
        number: The row's number in a spreadsheet, from 1.
        slide_id: The id without its file suffix.
        written_id: The id as the table writes it.
        cells: The raw text of each cell.
    """

    number: int
    slide_id: str
    written_id: str
    cells: Cells

    def __getitem__(self, column: int | None) -> str:
        if column is None or column >= len(self.cells):
            return ""
        text = self.cells[column].strip()
        is_plain = text.isascii() and not text.startswith("'")
        return text if is_plain else unescape_formula(unicodedata.normalize("NFC", text))

    def __str__(self) -> str:
        return f"{self.slide_id} (row {self.number})" if self.slide_id else f"row {self.number}"

    def resolve_id(self, slide_ids: Collection[str]) -> str:
        """Return the member of `slide_ids` that this row names, or else `slide_id`."""
        if not slide_ids:
            return self.slide_id
        spellings = (self.written_id, parse_slide_id(self.written_id))
        return next((spelling for spelling in spellings if spelling in slide_ids), self.slide_id)


@dataclass(frozen=True)
class Table:
    """A header and its rows. `name` is the path, or "DataFrame", for use in messages."""

    name: str
    header: Cells
    rows: list[Row]
    id_column: int

    def find_column(self, names: ColumnNames, requested: str | None = None) -> int | None:
        """Return the index of the `requested` column, or else of the best match among `names`.

        Raises:
            TableError: `requested` is absent, or two different columns have the matched name.
        """
        matches = match_columns(self.header, [requested] if requested else names)
        if requested and not matches:
            raise TableError(
                f"{self.name}: there is no column {requested!r}. {_format_header(self.header)}"
            )
        if not matches:
            return None
        key = normalise_name(self.header[matches[0]])
        exact = [column for column in matches if self.header[column].strip() == requested]
        first, *others = exact or [c for c in matches if normalise_name(self.header[c]) == key]
        for other in others:
            if any(row[first] != row[other] for row in self.rows):
                raise TableError(
                    f"{self.name}: two columns, {self.format_columns([first, other])}, have the "
                    "same name and different values. Rename or remove one."
                )
        return first

    def find_identifier_column(
        self, names: ColumnNames, requested: str | None = None
    ) -> int | None:
        """Like `find_column`, but skip recognised columns that hold no identifier at all."""
        if requested:
            return self.find_column((), requested)
        for column in match_columns(self.header, names):
            if not all(is_placeholder(row[column]) for row in self.rows):
                return self.find_column([self.header[column]])
        return None

    def read_categories(self, column: int | None) -> dict[int, str]:
        """Return each non-empty cell by row number.

        A ditto mark takes the value above it. Spellings such as `Radboud` and `radboud.`, or `7`
        and `7.0`, all take the most frequent one.
        """
        if column is None:
            return {}
        values = _expand_dittos([row[column] for row in self.rows])
        cells = {row.number: value for row, value in zip(self.rows, values, strict=True) if value}
        counts = Counter(cells.values())
        by_frequency = sorted(counts, key=lambda cell: (counts[cell], cell))
        canonical = {_normalise_category(cell): cell for cell in by_frequency}
        spellings = {cell: canonical[_normalise_category(cell)] for cell in counts}
        return {number: spellings[cell] for number, cell in cells.items()}

    def read_identifiers(
        self, column: int | None, noun: str, required_rows: Iterable[Row] = ()
    ) -> dict[int, str]:
        """Return the patient, case, group or reader in `column` by row number.

        Args:
            column: The column's index. None gives an empty result.
            noun: What the column identifies, for the error message.
            required_rows: Rows that must have an identifier. An empty cell may be an unknown
                value or part of a merged cell, and either reading could be wrong.

        Raises:
            TableError: One of `required_rows` is empty, or holds a placeholder such as `n/a`.
        """
        if column is None:
            return {}
        cells = self.read_categories(column)
        placeholders = {cell for cell in set(cells.values()) if is_placeholder(cell)}
        identifiers = {number: cell for number, cell in cells.items() if cell not in placeholders}
        if gaps := [row for row in required_rows if row.number not in identifiers]:
            listed = [f"{row} holds {row[column]!r}" if row[column] else row for row in gaps]
            raise TableError(
                f"{self.name}: the column {self.format_columns([column])} gives no {noun} in "
                f"{format_count(len(gaps), 'row')}: {format_truncated_list(listed)}. Write the "
                f"{noun} in every row, since CSV keeps only the first row of a merged cell. "
                f"Where the {noun} is unknown, write a value that no other row has."
            )
        return identifiers

    def index_by_slide(
        self, read: Callable[[Row], T], slide_ids: Collection[str] = ()
    ) -> dict[str, T]:
        """Return `read(row)` for each slide, under the id that `Row.resolve_id` gives.

        Raises:
            TableError: Two rows of one slide give different values.
        """
        values: dict[str, T] = {}
        for row in self.rows:
            if row.slide_id:
                value = read(row)
                if values.setdefault(row.resolve_id(slide_ids), value) != value:
                    raise TableError(
                        f"{self.name}: {row} is listed earlier with other values. Keep one row."
                    )
        return values

    def format_columns(self, columns: Iterable[int], limit: int = 10) -> str:
        """Return the quoted names of `columns`, separated by commas."""
        return format_truncated_list([repr(self.header[c].strip()[:60]) for c in columns], limit)

    def log_mapping(
        self, roles: Mapping[str, Iterable[int | None]], *, list_ignored: bool = True
    ) -> None:
        """Log which columns were read for each role and, if `list_ignored`, which were not."""
        used = {
            role: found
            for role, columns in {"slide id": [self.id_column], **roles}.items()
            if (found := [column for column in columns if column is not None])
        }
        read = {column for columns in used.values() for column in columns}
        ignored = [c for c, name in enumerate(self.header) if c not in read and name.strip()]
        mapping = "; ".join(f"{role} = {self.format_columns(c)}" for role, c in used.items())
        suffix = f" Ignored: {self.format_columns(ignored)}." if ignored and list_ignored else ""
        logger.info(f"Columns of {Path(self.name).name}: {mapping}.{suffix}")


def get_source_path(source: TableSource) -> Path | None:
    """Return the path of a table's file, or None for a DataFrame."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def read_table(
    source: TableSource, id_names: Sequence[str], value_names: ColumnNames, remedy: str
) -> Table:
    """Read the table whose header has one of `id_names` and one of `value_names`.

    Summary rows, such as "Total", and repetitions of the header are dropped.

    Args:
        source: A CSV, TSV or XLSX file, or a pandas DataFrame.
        id_names: The names that the column of slide ids may have.
        value_names: The names of which at least one other column must have one.
        remedy: The error message for a table that has ids and none of `value_names`.

    Raises:
        TableError: The table cannot be read, or has no such header or no rows.
    """
    path = get_source_path(source)
    name = str(path or "DataFrame")
    candidates: list[Cells] = []

    def is_header(cells: Cells) -> bool:
        candidates.append(cells)
        id_columns = match_columns(cells, id_names)
        return bool(id_columns and set(match_columns(cells, value_names)) - {id_columns[0]})

    numbered_rows = read_rows(path, is_header) if path else read_dataframe_rows(source, is_header)
    if not numbered_rows:
        raise _build_header_error(name, candidates, id_names, value_names, remedy)
    (_, header), *body = numbered_rows
    rows = [Row(number, "", "", cells) for number, cells in body if cells != header]
    if not rows:
        raise TableError(f"{name}: the table has a header and no rows.")
    table = Table(name, header, rows, match_columns(header, id_names)[0])
    id_column = table.find_column(id_names, id_names[0] if len(id_names) == 1 else None)
    assert id_column is not None
    table = replace(table, id_column=id_column)
    return replace(table, rows=_assign_slide_ids(table, _drop_summary_rows(table)))


def _drop_summary_rows(table: Table) -> list[Row]:
    """A summary has a word such as "Total" as its id, or as its first cell with a count as id."""
    has_numeric_ids = all(_COUNT.fullmatch(row[table.id_column]) for row in table.rows)

    def is_summary(row: Row) -> bool:
        id_text = fold_text(row[table.id_column])
        if _SUMMARY.fullmatch(id_text):
            return True
        if not _COUNT.fullmatch(id_text) or (has_numeric_ids and row is not table.rows[-1]):
            return False
        return bool(_SUMMARY.fullmatch(fold_text(next(filter(None, map(str.strip, row.cells))))))

    summaries = {row.number: f"row {row.number}" for row in table.rows if is_summary(row)}
    if summaries:
        logger.warning(
            f"{table.name}: skipped as totals: {format_truncated_list(summaries.values())}."
        )
    return [row for row in table.rows if row.number not in summaries]


def _assign_slide_ids(table: Table, rows: Sequence[Row]) -> list[Row]:
    written_ids = _expand_dittos([row[table.id_column] for row in rows])
    if not any(written_ids):
        raise TableError(
            f"{table.name}: the column of slide ids, {table.format_columns([table.id_column])}, "
            "is empty. Fill it, or name another with --id-column."
        )
    # Beside a row `core`, a row `core.png` is another slide: that of the file `core.png.tiff`.
    slide_ids = {name: name for name in written_ids}
    slide_ids |= {
        name: stem
        for name in slide_ids
        if "." in name and (stem := parse_slide_id(name)) not in slide_ids
    }
    return [
        Row(row.number, slide_ids[name], name, row.cells)
        for row, name in zip(rows, written_ids, strict=True)
    ]


def _expand_dittos(cells: list[str]) -> list[str]:
    dittos = set(filter(is_ditto, set(cells)))
    if not dittos:
        return cells
    return list(
        accumulate(cells, lambda above, cell: above if cell in dittos else cell, initial="")
    )[1:]


def _normalise_category(text: str) -> str:
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(fold_text(text).split()).rstrip("."))


def _build_header_error(
    name: str,
    candidates: list[Cells],
    id_names: Sequence[str],
    value_names: ColumnNames,
    remedy: str,
) -> TableError:
    def rank_candidate(cells: Cells) -> tuple[bool, ...]:
        return tuple(bool(match_columns(cells, names)) for names in (id_names, value_names))

    header = max(candidates, key=lambda cells: (rank_candidate(cells), len(cells)), default=[])
    if match_columns(header, id_names):
        problem = remedy
    elif len(id_names) == 1:
        problem = f"there is no column {id_names[0]!r}."
    else:
        problem = "no column holds slide ids. Call it slide_id, or name it with --id-column."
    return TableError(f"{name}: {problem} {_format_header(header)}")


def _format_header(header: Cells) -> str:
    names = format_truncated_list([repr(name[:40]) for name in header], 20)
    return f"The columns are: {names or 'none'}."

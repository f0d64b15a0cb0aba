"""The cells of a CSV, TSV or XLSX file, or of a DataFrame, as text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gleason.errors import TableError

MAX_BYTES = 256 << 20
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
MAX_HEADER_ROW = 50

Cells = list[str]
HeaderPredicate = Callable[[Cells], bool]
NumberedRow = tuple[int, Cells]

_MAX_SHEET_ROWS = 1 << 20
_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ZIP_SIGNATURE, _XLS_SIGNATURE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):([A-Z]{1,3})(\d{1,7})"')


class _MergedRange(NamedTuple):
    columns: range
    last_row: int


def read_rows(path: Path, is_header: HeaderPredicate) -> list[NumberedRow]:
    """Return the header and the non-empty rows below it, or nothing if no row `is_header`.

    Raises:
        TableError: The file is unreadable, malformed, or over `MAX_BYTES` or `MAX_ROWS`.
    """
    try:
        with path.open("rb") as file:
            _check_size(path, path.stat().st_size)
            content = file.read(MAX_BYTES)
    except OSError as error:
        raise TableError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    if not content.strip():
        raise TableError(f"{path}: the file is empty. Export the table again.")
    if content.startswith(_XLS_SIGNATURE):
        raise TableError(
            f"{path}: this is an .xls or a password-protected workbook. Save it as .xlsx or CSV."
        )
    read = _read_workbook if content.startswith(_ZIP_SIGNATURE) else _read_text
    return read(path, content, is_header)


def read_dataframe_rows(frame: Any, is_header: HeaderPredicate) -> list[NumberedRow]:
    """Return a DataFrame as `read_rows` would return its CSV. A named index is a column.

    Raises:
        TableError: `frame` is not a DataFrame, or has over `MAX_ROWS` rows.
    """
    if not hasattr(frame, "itertuples"):
        raise TableError(f"A table must be a path or a DataFrame; got {type(frame).__name__}.")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.iloc[:, :MAX_COLUMNS]
    header = [str(name) for name in frame.columns]
    values = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    rows = ([_format_value(value) for value in row] for row in values)
    return _collect_rows("DataFrame", (1, header), rows) if is_header(header) else []


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise TableError(
            f"{path}: {byte_count >> 20:,} MB is too large for a table (the limit is "
            f"{MAX_BYTES >> 20} MB). Check that this is the right file."
        )


def _find_header(rows: Iterator[Cells], is_header: HeaderPredicate) -> NumberedRow | None:
    candidates = enumerate(islice(rows, MAX_HEADER_ROW), 1)
    return next(((number, cells) for number, cells in candidates if is_header(cells)), None)


def _collect_rows(
    name: Path | str, header: NumberedRow, rows: Iterator[Cells]
) -> list[NumberedRow]:
    header_number, names = header
    numbered = enumerate((cells[: len(names)] for cells in rows), header_number + 1)
    body = list(islice((row for row in numbered if any(map(str.strip, row[1]))), MAX_ROWS + 1))
    if len(body) > MAX_ROWS:
        raise TableError(f"{name}: the table has over {MAX_ROWS:,} rows. Split it.")
    return [header, *body]


def _read_text(path: Path, content: bytes, is_header: HeaderPredicate) -> list[NumberedRow]:
    from charset_normalizer import from_bytes

    # Ids are not natural language: language statistics would garble "Müller", even in UTF-8.
    decoded = from_bytes(content, steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise TableError(
            f"{path}: the encoding is not UTF-8, UTF-16 or Windows-1252. "
            "Save the table as CSV (UTF-8) or .xlsx."
        )
    lines = io.StringIO(str(decoded).replace("\0", ""), newline="")
    # The delimiter is the one under which the header parses; a title row misleads csv.Sniffer.
    for delimiter in _DELIMITERS:
        lines.seek(0)
        reader = partial(csv.reader, lines, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            if header := _find_header((row[:MAX_COLUMNS] for row in reader()), is_header):
                rows = _validate_rows(path, header, reader(strict=True), delimiter)
                return _collect_rows(path, header, rows)
    return []


def _validate_rows(
    path: Path, header: NumberedRow, rows: Iterator[Cells], delimiter: str
) -> Iterator[Cells]:
    """Reject an unquoted delimiter, which shifts cells, and a lone quote, which joins rows."""
    number, column_count = header[0] + 1, len(header[1])
    boundaries = (delimiter, "\r", "\n")
    try:
        for cells in rows:
            if column_count < MAX_COLUMNS and any(map(str.strip, cells[column_count:])):
                raise TableError(
                    f"{path}, row {number}: there are more cells than columns. "
                    f"Put quotes around text that contains {delimiter!r}."
                )
            for cell in cells:
                is_multiline = "\n" in cell or "\r" in cell
                if is_multiline and delimiter in cell and cell.startswith(boundaries):
                    raise csv.Error("two ditto marks enclose a row boundary")
            yield cells
            number += 1
    except csv.Error as error:
        raise TableError(
            f"{path}, row {number}: a quote is not closed, or text follows it. "
            "Correct that cell. If the quote is a ditto mark, write the value instead."
        ) from error


def _read_workbook(path: Path, content: bytes, is_header: HeaderPredicate) -> list[NumberedRow]:
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of unsupported styles.
            workbook = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {
                sheet.title: _read_sheet(sheet)
                for sheet in workbook.worksheets
                if sheet.sheet_state == "visible"
            }
            tables = {
                title: _collect_rows(path, header, rows)
                for title, rows in sheets.items()
                if (header := _find_header(rows, is_header))
            }
    except TableError:
        raise
    except Exception as error:  # openpyxl propagates zipfile, zlib and XML exceptions.
        raise TableError(
            f"{path}: this is not a readable .xlsx workbook. Save it again as .xlsx or CSV."
        ) from error
    if len(tables) > 1:
        raise TableError(
            f"{path}: the sheets {', '.join(map(repr, tables))} each hold a matching table. "
            "Hide all but one, or save the right one as CSV."
        )
    return next(iter(tables.values()), [])


def _read_sheet(sheet: Any) -> Iterator[Cells]:
    """Yield each row. A range merged over several rows gives its value to all of its cells."""
    sheet.reset_dimensions()  # Some programs record too few rows.
    ranges_by_row = _read_merged_ranges(sheet)
    merged_values: dict[int, tuple[int, str]] = {}
    for number, row in enumerate(islice(sheet.iter_rows(), _MAX_SHEET_ROWS), 1):
        cells = [_format_cell(cell) for cell in row[:MAX_COLUMNS]]
        if any(cells):
            for columns, last_row in ranges_by_row.get(number, ()):
                if columns.start < len(cells):
                    merged_values |= dict.fromkeys(columns, (last_row, cells[columns.start]))
            for column, (last_row, text) in merged_values.items():
                if number <= last_row:
                    cells += [""] * (column + 1 - len(cells))
                    cells[column] = text
        yield cells


def _read_merged_ranges(sheet: Any) -> dict[int, list[_MergedRange]]:
    """Return the multi-row ranges by first row. openpyxl's streaming reader omits them."""
    from openpyxl.utils import column_index_from_string

    ranges: dict[int, list[_MergedRange]] = {}
    with sheet._get_source() as source:
        for left, top, right, bottom in _MERGED_RANGE.findall(source.read()):
            first, last = (column_index_from_string(name.decode()) for name in (left, right))
            if top != bottom:
                columns = range(first - 1, min(last, MAX_COLUMNS))
                ranges.setdefault(int(top), []).append(_MergedRange(columns, int(bottom)))
    return ranges


def _format_cell(cell: Any) -> str:
    """Return the text that the sheet displays: 7 in the number format 000 is 007."""
    text = _format_value(cell.value)
    if type(cell.value) in (int, float) and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))
    return text


def _format_value(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)

"""corrections.csv: the readers' grades, stored as a label table that `train` accepts.

A row is one reader's current reading of the slide content that `slide_digest` identifies. It is
superseded while the slide id stands for other content. A row without a digest is a reading of the
current content.
"""

import codecs
import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gleason.cohort.panel import compute_median_grade
from gleason.cohort.tables.cells import parse_number
from gleason.errors import OutputError, TableError
from gleason.files import unescape_formula, write_csv
from gleason.grades import GRADES
from gleason.results import ReaderGrade

COLUMNS = (
    *("slide_id", "isup_grade", "patient_id", "model_said", "model", "read_at"),
    *("slide_digest", "superseded", "reader", "blind"),
)
UNKNOWN_DIGEST = "unknown"

_LOCK_TIMEOUT_SECONDS = 20
_GRADE_BY_TEXT = {
    f"{grade}{decimals}": grade for grade in GRADES for decimals in ("", ".0", ",0", ".00", ",00")
}

Row = dict[str, str]
# The grades of one slide by reader. The unnamed reader is "".
Panel = dict[str, int]


@dataclass(frozen=True, kw_only=True)
class ReadingKey:
    """Identifies one reader's reading of one slide's content. The unnamed reader is ""."""

    slide_id: str
    slide_digest: str | None = None
    reader: str = ""


def read_panels(path: Path, slide_digests: Mapping[str, str | None]) -> dict[str, Panel]:
    """Read each reader's current grade of each slide that has been read.

    Args:
        path: corrections.csv, which need not exist.
        slide_digests: The digest of each slide's current content, or None if it is unknown.

    Returns:
        The panels by slide id. Each reader's last row counts.

    Raises:
        TableError: The file cannot be parsed.
    """
    slide_ids = {_encode_id(slide_id): slide_id for slide_id in slide_digests}
    ids_by_digest = {digest: slide_id for slide_id, digest in slide_digests.items()}
    panels: dict[str, Panel] = defaultdict(dict)
    for row in _read_table(path)[1]:
        slide_id, grade = slide_ids.get(row["slide_id"]), get_row_grade(row)
        if slide_id is None and (candidate := ids_by_digest.get(row.get("slide_digest", ""))):
            slide_id = candidate if _is_reformatted_id(row["slide_id"], candidate) else None
        if slide_id and grade is not None and not _is_superseded(row, slide_digests[slide_id]):
            panels[slide_id][row.get("reader", "")] = grade
    return dict(panels)


def read_reader_grades(
    path: Path, slide_digests: Mapping[str, str | None]
) -> dict[str, ReaderGrade]:
    """Return the median of each of `read_panels`, rounded up as in `evaluate`, by slide id."""
    return {
        slide_id: ReaderGrade(compute_median_grade(panel.values()), tuple(filter(None, panel)))
        for slide_id, panel in read_panels(path, slide_digests).items()
    }


def get_row_grade(row: Row) -> int | None:
    """Return the grade in `row`, or None if it has no valid one."""
    return _GRADE_BY_TEXT.get(row.get("isup_grade", "").strip())


def pop_current_row(rows: list[Row], key: ReadingKey) -> Row:
    """Remove the current rows of `key` from `rows`, and return the last, or an empty row."""
    encoded_id, removed, kept = _encode_id(key.slide_id), {}, []
    for row in rows:
        is_same_slide = row["slide_id"] == encoded_id or (
            row.get("slide_digest", "") == key.slide_digest
            and _is_reformatted_id(row["slide_id"], key.slide_id)
        )
        is_own = is_same_slide and row.get("reader", "") == key.reader
        if is_own and not _is_superseded(row, key.slide_digest):
            removed = row
        else:
            kept.append(row)
    rows[:] = kept
    return removed


def build_key_cells(key: ReadingKey) -> Row:
    """Return the cells that make a row the current one of `key`."""
    return {
        "slide_id": _encode_id(key.slide_id),
        "slide_digest": key.slide_digest or "",
        "superseded": "",
        "reader": key.reader,
    }


def mark_superseded(
    path: Path, slide_digests: Mapping[str, str | None], previous_digests: Mapping[str, str]
) -> list[str]:
    """Update the `superseded` column. The file is written only if a row changes.

    Args:
        path: corrections.csv, which need not exist.
        slide_digests: The digest of each slide's current content, or None if it is unknown.
        previous_digests: The earlier digest of each slide whose content has just changed. It is
            assigned to the slide's rows that have none.

    Returns:
        The ids of the slides with a row that this call marked as superseded.

    Raises:
        TableError: The file cannot be parsed.
        OutputError: The file cannot be written.
    """
    if not path.exists():
        return []
    current = {_encode_id(slide_id): digest for slide_id, digest in slide_digests.items()}
    previous = {_encode_id(slide_id): digest for slide_id, digest in previous_digests.items()}
    marked_ids = []
    with lock_table(path), edit_table(path) as rows:
        for row in rows:
            slide_id = row["slide_id"]
            if slide_id in previous and not row.get("slide_digest"):
                row["slide_digest"] = previous[slide_id]
            is_superseded = _is_superseded(row, current.get(slide_id))
            if is_superseded != _is_marked(row):
                row["superseded"] = "True" if is_superseded else ""
                marked_ids += [slide_id] * is_superseded
    return marked_ids


def _encode_id(slide_id: str) -> str:
    """Return the id as the table holds it, with the bytes that are not Unicode escaped."""
    return slide_id.encode(errors="backslashreplace").decode()


def _is_marked(row: Row) -> bool:
    return row.get("superseded", "").strip().lower() not in ("", "false", "0", "no")


def _is_superseded(row: Row, slide_digest: str | None) -> bool:
    if slide_digest and row.get("slide_digest"):
        return row["slide_digest"] != slide_digest
    return _is_marked(row)


def _is_reformatted_id(cell: str, slide_id: str) -> bool:
    """A spreadsheet saves the id 007 as 7."""
    number = parse_number(cell)
    return number is not None and number == parse_number(slide_id)


@contextmanager
def lock_table(path: Path) -> Iterator[None]:
    """Exclude other writers of the table `path`, and convert an OSError to an OutputError."""
    try:
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=_LOCK_TIMEOUT_SECONDS):
            yield
    except OSError as error:
        raise OutputError(
            f"{path}: cannot be written ({error}). Fix that and try again."
        ) from error


@contextmanager
def edit_table(path: Path) -> Iterator[list[Row]]:
    """Yield the rows, and write them back if they were modified. The caller holds `lock_table`.

    Raises:
        TableError: The file cannot be parsed.
        OutputError: The file cannot be written.
    """
    columns, original_rows = _read_table(path)
    rows = [dict(row) for row in original_rows]
    yield rows
    if rows != original_rows:
        write_csv(path, list(dict.fromkeys([*columns, *COLUMNS])), rows)


def _decode_table(content: bytes) -> str:
    """Decode the encodings in which Excel saves text."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252")


def _read_table(path: Path) -> tuple[list[str], list[Row]]:
    """Refuse a table that cannot be rewritten without loss. Spreadsheets' dialects are read."""
    try:
        text = _decode_table(path.read_bytes())
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        lines = [line for line in reader if any(line)]
    except FileNotFoundError:
        return [], []
    except OSError as error:
        raise _build_table_error(path, str(error.strerror)) from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise _build_table_error(path, "it is not a CSV file") from error
    if "'" in text:
        lines = [list(map(unescape_formula, line)) for line in lines]
    columns, *records = lines or [list(COLUMNS)]
    while not columns[-1]:  # Spreadsheets add and omit empty cells at the end of a row.
        columns.pop()
    if not {"slide_id", "isup_grade"} <= set(columns) or len(set(columns)) < len(columns):
        raise _build_table_error(path, "a column is missing or repeated")
    if ragged := next((cells for cells in records if any(cells[len(columns) :])), None):
        cause = f"the row of {ragged[0]!r} has {len(ragged)} cells, expected {len(columns)}"
        raise _build_table_error(path, cause)
    padding = [""] * len(columns)
    return columns, [dict(zip(columns, cells + padding, strict=False)) for cells in records]


def _build_table_error(path: Path, cause: str) -> TableError:
    return TableError(
        f"{path}: cannot be read: {cause}. Save it as UTF-8 CSV with slide_id and isup_grade "
        "columns, or move it away."
    )

"""Label tables: each slide's grade and metadata, and their match to the available slides."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from gleason.cohort.panel import compute_grade_distribution, compute_reference
from gleason.cohort.tables import columns as names
from gleason.cohort.tables.cells import parse_flag, parse_number
from gleason.cohort.tables.grade_columns import (
    GRADE_COLUMN_NAMES,
    GradeColumns,
    GradeProblem,
    find_grade_columns,
)
from gleason.cohort.tables.metadata_columns import (
    MetadataColumns,
    find_case_column,
    is_corrections_table,
    read_case_ids,
    read_mpp,
)
from gleason.cohort.tables.notation import GradeConstraint
from gleason.cohort.tables.reader_columns import ReaderColumns, find_reader_columns
from gleason.cohort.tables.table import Row, Table, TableSource, get_source_path, read_table
from gleason.errors import TableError
from gleason.formatting import format_count, format_truncated_list
from gleason.grades import GleasonScore
from gleason.ids import parse_slide_id

MAX_DISPUTED_FRACTION = 0.1
UNNAMED_READER = "(unnamed)"

_DIGEST_FIELDS = ("slide_id", "grade", "score", "patient", "group", "centre", "mpp", "fold")
_NO_SLIDE_ID = "there is no slide id"
_DISPUTED = "one slide is listed with different values"
_NO_GRADE_COLUMN = (
    "no column holds grades. Call it isup_grade, or name it with --grade-column. "
    "For one column per reader, name each with --reader-column."
)


@dataclass(frozen=True)
class Label:
    """A slide's reference grade and metadata.

    Attributes:
        grade: The ISUP grade group. For a panel, the readers' median, rounded up.
        score: The Gleason score, where it was written or the grade allows only one.
        patient: The value of the patient column, or else of the case column.
        subgroups: (column, value) pairs for the columns named with `--subgroup`.
        readings: (reader, grade) pairs, if the table is a reader panel.
        grade_distribution: The fraction of readers who gave each grade. None unless `grade` is
            the median of readers who disagree.
    """

    slide_id: str
    grade: int
    score: GleasonScore | None = None
    patient: str | None = None
    group: str | None = None
    centre: str | None = None
    mpp: float | None = None
    fold: str | None = None
    case: str | None = None
    subgroups: tuple[tuple[str, str | None], ...] = ()
    readings: tuple[tuple[str, int], ...] = ()
    grade_distribution: tuple[float, ...] | None = None

    def to_digest_record(self) -> dict[str, object]:
        """Return the fields that affect training. Stored run ids are digests of these records."""
        record = {name: getattr(self, name) for name in _DIGEST_FIELDS}
        if self.grade_distribution:
            record["grade_distribution"] = self.grade_distribution
        return record


@dataclass(frozen=True)
class ColumnConfig:
    """Column names given by the user. The others are found by their recognised names.

    `readers` is one column of reader names, or several columns of grades.
    """

    id: str | None = None
    grade: str | None = None
    group: str | None = None
    centre: str | None = None
    patient: str | None = None
    case: str | None = None
    readers: tuple[str, ...] = ()
    subgroups: tuple[str, ...] = ()

    @property
    def id_names(self) -> Sequence[str]:
        return [self.id] if self.id else names.ID


@dataclass(frozen=True)
class LabelTable:
    """The usable labels of a table.

    Attributes:
        path: The table's file, or None for a DataFrame.
        notes: Messages that name the rows that were left out.
        excluded_ids: The slides that have a row and no usable label.
        grade_columns: The headers of the columns that decide the grades.
    """

    path: Path | None
    labels: list[Label]
    notes: list[str]
    excluded_ids: frozenset[str] = frozenset()
    grade_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class SlideMetadata:
    """A slide's resolution in microns per pixel and its case, where a table gives them."""

    mpp: float | None = None
    case: str | None = None


@dataclass(frozen=True)
class LabelMatch:
    """The labels that have a slide. `notes` names the other slides, and `left_out` counts them."""

    labels: list[Label]
    notes: list[str]
    left_out: dict[str, int] = field(default_factory=dict)


_DEFAULT_COLUMNS = ColumnConfig()


def resolve_columns(options: Mapping[str, Any], group: str | None = None) -> ColumnConfig:
    """Build a `ColumnConfig` from a verb's `options` and the name of its `group` column."""

    def get_names(key: str) -> tuple[str, ...]:
        value = options.get(key, ())
        return (value,) if isinstance(value, str) else tuple(dict.fromkeys(value))

    return ColumnConfig(
        id=options.get("id_column"),
        grade=options.get("grade_column"),
        group=group,
        centre=options.get("centre"),
        patient=options.get("patient_column"),
        case=options.get("case_column"),
        readers=get_names("reader_column"),
        subgroups=get_names("subgroup"),
    )


def read_labels(source: TableSource, columns: ColumnConfig = _DEFAULT_COLUMNS) -> LabelTable:
    """Read a label table, and log which column was used for what.

    A row without one clear grade is left out and named. Rows marked `superseded` are ignored.

    Args:
        source: A CSV, TSV or XLSX file, or a pandas DataFrame.
        columns: The column names that the user gave.

    Returns:
        One label per slide, in the table's order, with notes on the rows that were left out.

    Raises:
        TableError: The table is unreadable or ambiguous, or has no usable row.
    """
    table, notes = _drop_superseded_rows(_read_label_table(source, columns))
    readers = find_reader_columns(table, columns.readers)
    grade_columns = find_grade_columns(table, columns.grade, "--grade-column")
    if grade_columns is None and not readers.grades:
        raise TableError(f"{table.name}: {_NO_GRADE_COLUMN}")

    builder = _LabelBuilder(table, grade_columns, readers)
    metadata = MetadataColumns.find(
        table,
        patient=columns.patient,
        case=columns.case,
        group=columns.group,
        centre=columns.centre,
        subgroups=columns.subgroups,
    )
    labels = builder.build_labels(metadata.read_rows(builder.graded_rows))
    notes += builder.format_notes()
    if not labels:
        raise TableError(f"{table.name}: no row has a slide id and a grade. {' '.join(notes)}")

    grade_indices = grade_columns.indices if grade_columns else []
    table.log_mapping({"grade": grade_indices, "readers": readers.indices, **metadata.roles})
    if grade_columns and grade_columns.is_requested:
        grade_indices = grade_indices[:1]
    slide_ids = {row.slide_id for row in table.rows if row.slide_id}
    return LabelTable(
        path=get_source_path(source),
        labels=labels,
        notes=notes,
        excluded_ids=frozenset(slide_ids - {label.slide_id for label in labels}),
        grade_columns=tuple(table.header[column] for column in grade_indices),
    )


def _read_label_table(source: TableSource, columns: ColumnConfig) -> Table:
    value_names: names.ColumnNames
    if columns.grade:
        value_names, remedy = [columns.grade], f"there is no column {columns.grade!r}."
    else:
        value_names = [*GRADE_COLUMN_NAMES, *columns.readers, names.READER_GRADE]
        remedy = _NO_GRADE_COLUMN
    return read_table(source, columns.id_names, value_names, remedy)


def _drop_superseded_rows(table: Table) -> tuple[Table, list[str]]:
    superseded = table.find_column(names.SUPERSEDED)
    rows = [row for row in table.rows if not parse_flag(row[superseded])]
    if not rows:
        raise TableError(f"{table.name}: every row is marked as superseded.")
    count = len(table.rows) - len(rows)
    notes = [f"{format_count(count, 'row')} ignored as superseded."] if count else []
    return replace(table, rows=rows), notes


class _LabelBuilder:
    """Collects each slide's rows and readings, and merges them into one label."""

    def __init__(
        self, table: Table, grade_columns: GradeColumns | None, readers: ReaderColumns
    ) -> None:
        self.table = table
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self.references: dict[str, list[GradeConstraint]] = defaultdict(list)
        self.readings: dict[str, dict[str, GradeConstraint]] = defaultdict(dict)
        self.excluded_rows: dict[str, list[Row]] = defaultdict(list)
        self.invalid_readings: list[str] = []

        reader_names = self._read_reader_names(readers.name)
        for row in table.rows:
            if not row.slide_id:
                self.excluded_rows[_NO_SLIDE_ID].append(row)
                continue
            self._add_wide_readings(row, readers.grades)
            grade = grade_columns.read_grade(row) if grade_columns else None
            if isinstance(grade, GradeProblem):
                self.excluded_rows[grade].append(row)
            elif grade is None and not self.readings[row.slide_id]:
                self.excluded_rows[GradeProblem.EMPTY].append(row)
            else:
                self.rows[row.slide_id].append(row)
                if grade and reader_names:
                    self._add_reading(row, reader_names.get(row.number, UNNAMED_READER), grade)
                elif grade:
                    self.references[row.slide_id].append(grade)

    @property
    def graded_rows(self) -> list[Row]:
        return [row for rows in self.rows.values() for row in rows]

    def build_labels(self, metadata: Mapping[int, Mapping[str, Any]]) -> list[Label]:
        """Return the labels, given each row's `Label` fields by row number."""
        labels, disputed_ids = [], []
        for slide_id, rows in self.rows.items():
            label = self._merge_rows(slide_id, [metadata[row.number] for row in rows])
            if label:
                labels.append(label)
            else:
                disputed_ids.append(slide_id)
                self.excluded_rows[_DISPUTED] += rows
        if len(disputed_ids) > max(1, MAX_DISPUTED_FRACTION * len(self.rows)):
            # The remaining slides would be the unanimous ones, which are the easiest.
            raise TableError(
                f"{self.table.name}: {len(disputed_ids):,} of {len(self.rows):,} slides are listed "
                f"with different values: {format_truncated_list(disputed_ids)}. Keep one row per "
                "slide or, if the rows are several readers' grades, pass --reader-column."
            )
        return labels

    def format_notes(self) -> list[str]:
        """Return one message for each reason that rows or readings were left out."""
        notes = [
            f"{format_count(len(rows), 'row')} left out because {reason}: "
            f"{format_truncated_list(rows)}."
            for reason, rows in self.excluded_rows.items()
        ]
        if invalid := self.invalid_readings:
            notes.append(
                f"{format_count(len(invalid), 'reading')} left out as invalid: "
                f"{format_truncated_list(invalid)}."
            )
        return notes

    def _read_reader_names(self, column: int | None) -> dict[int, str]:
        """Return nothing unless the table is a long panel, with several rows for some slide."""
        table = self.table
        rows = [row for row in table.rows if row.slide_id]
        if orphans := [row for row in table.rows if not row.slide_id and row[column]]:
            # A slide id merged over its readers' rows would leave only the first reader.
            table.read_identifiers(table.id_column, "slide id", orphans)
        if len({row.slide_id for row in rows}) == len(rows):
            return {}
        return table.read_identifiers(column, "reader", () if is_corrections_table(table) else rows)

    def _add_wide_readings(self, row: Row, readers: Mapping[str, GradeColumns]) -> None:
        for reader, columns in readers.items():
            grade = columns.read_grade(row)
            if isinstance(grade, GradeConstraint):
                self._add_reading(row, reader, grade)
            elif grade is not GradeProblem.EMPTY:
                self.invalid_readings.append(f"{reader!r} on {row}")

    def _add_reading(self, row: Row, reader: str, grade: GradeConstraint) -> None:
        if self.readings[row.slide_id].setdefault(reader, grade).grade != grade.grade:
            raise TableError(
                f"{self.table.name}: the reader {reader!r} gives {row} a second, different grade. "
                "Keep one row, or give each round of reading its own reader name."
            )

    def _merge_rows(self, slide_id: str, metadata: Sequence[Mapping[str, Any]]) -> Label | None:
        """Return None if the slide's rows contradict each other."""
        fields = dict(metadata[0])
        for other_fields in (other for other in metadata if other != metadata[0]):
            for name, value in other_fields.items():
                if fields[name] is None:
                    fields[name] = value
                elif value not in (None, fields[name]):
                    return None
        readings = self.readings[slide_id]
        grades = {reader: readings[reader].grade for reader in sorted(readings)}
        reference, *others = self.references[slide_id] or [compute_reference(readings.values())]
        for other in others:
            reference &= other
        if not reference.scores:
            return None
        if not self.references[slide_id]:
            fields["grade_distribution"] = compute_grade_distribution(list(grades.values()))
        return Label(
            slide_id, reference.grade, reference.score, readings=tuple(grades.items()), **fields
        )


def read_slide_metadata(
    source: TableSource,
    columns: ColumnConfig = _DEFAULT_COLUMNS,
    *,
    slide_ids: Iterable[str] = (),
    read_cases: bool = True,
) -> dict[str, SlideMetadata]:
    """Read each slide's resolution and case from a table that needs no grades.

    Args:
        source: A CSV, TSV or XLSX file, or a pandas DataFrame.
        columns: The id, case and patient columns that the user named.
        slide_ids: The known slides, which decide whether a row `a.png` names `a` or `a.png`.
        read_cases: Whether to read and validate the case column.

    Returns:
        One entry per slide in the table.

    Raises:
        TableError: The table is unreadable, a slide has no case while others do, or a slide's
            rows contradict each other.
    """
    requested = columns.case or columns.patient
    if requested:
        value_names: names.ColumnNames = [requested]
        remedy = f"there is no column {requested!r}."
    else:
        value_names = [*names.CASE, *names.PATIENT, *names.MPP]
        remedy = "there is no case_id, patient_id or mpp column. Pass --case-column."
    table = read_table(source, columns.id_names, value_names, remedy)
    case_column = find_case_column(table, requested) if read_cases else None
    cases, mpp_column = read_case_ids(table, case_column), table.find_column(names.MPP)
    metadata = table.index_by_slide(
        lambda row: SlideMetadata(read_mpp(table, row, mpp_column), cases.get(row.number)),
        frozenset(slide_ids),
    )
    table.log_mapping({"case": [case_column], "mpp": [mpp_column]})
    return metadata


def match_slides(table: LabelTable, slide_ids: Iterable[str], noun: str = "slide") -> LabelMatch:
    """Keep the labels whose id is exactly a slide's. Near matches are reported, never accepted.

    Args:
        table: The labels.
        slide_ids: The ids of the available slides, feature files or predictions.
        noun: What `slide_ids` identify, for the notes.

    Raises:
        TableError: No label matches.
    """
    slides = dict.fromkeys(slide_ids)
    label_ids = {label.slide_id for label in table.labels}
    # A table's `core.png` loses its suffix, so strip it from the id of `core.png.tiff` as well.
    aliases = {parse_slide_id(slide): slide for slide in slides if slide not in label_ids}
    aliases |= {slide: slide for slide in slides}
    labels = [
        label if label.slide_id in slides else replace(label, slide_id=aliases[label.slide_id])
        for label in table.labels
        if label.slide_id in aliases
    ]
    matched = {label.slide_id for label in labels}
    listed = matched | table.excluded_ids | {aliases.get(slide) for slide in table.excluded_ids}
    unmatched_rows = [label.slide_id for label in table.labels if label.slide_id not in aliases]
    unmatched_slides = [slide for slide in slides if slide not in listed]
    notes = [
        f"{format_count(len(ids), subject)} without a {missing}: {format_truncated_list(ids)}."
        for ids, subject, missing in (
            (unmatched_rows, "row", noun),
            (unmatched_slides, noun, "row"),
        )
        if ids
    ]
    notes += _describe_near_matches(unmatched_rows, unmatched_slides)
    if not labels:
        raise TableError(f"{table.path or 'DataFrame'}: no row matches a {noun}. {' '.join(notes)}")
    counts = {
        f"without_{noun.replace(' ', '_')}": len(unmatched_rows),
        "without_label": len(unmatched_slides),
        "with_unusable_label": len(table.excluded_ids),
    }
    return LabelMatch(labels, notes, {reason: count for reason, count in counts.items() if count})


def _describe_near_matches(row_ids: list[str], slide_ids: list[str]) -> Iterator[str]:
    normalisers: dict[str, Callable[[str], object]] = {
        "A spreadsheet seems to have converted ids to numbers ({}). Format the column as text "
        "and enter them again.": parse_number,
        "Some ids differ only in letter case or spaces ({}). Use the same spelling.": (
            lambda text: "".join(text.casefold().split())
        ),
        "Some ids include a directory ({}). Remove it.": lambda text: PureWindowsPath(text).name,
    }
    for message, normalise in normalisers.items():
        slides = {key: slide for slide in slide_ids if (key := normalise(slide)) is not None}
        pairs = [f"{row} for {slides[key]}" for row in row_ids if (key := normalise(row)) in slides]
        if pairs:
            yield message.format(format_truncated_list(pairs, 3))

"""Changes to a reading. Each updates corrections.csv, and is appended to the history."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from gleason.errors import GleasonError, OutputError
from gleason.grades import format_grade
from gleason.grading.corrections import (
    ReadingKey,
    build_key_cells,
    edit_table,
    get_row_grade,
    lock_table,
    pop_current_row,
)
from gleason.reports import paths

Action = Literal["save", "withdraw", "undo"]


class ReadingConflictError(GleasonError):
    """The stored reading is not the one that the reader was shown."""


class HistoryEntry(NamedTuple):
    """A line of the history. The field names are stored; a grade of None means no reading.

    `blind` is True if the reader chose `isup_grade` before the viewer showed the model's result.
    """

    slide_id: str
    slide_digest: str | None
    reader: str
    action: Action
    isup_grade: int | None
    previous_grade: int | None
    blind: bool
    read_at: str


@dataclass(frozen=True, kw_only=True)
class ReadingChange:
    """A reader's request.

    Attributes:
        action: What to do. `undo` reverts the reader's last change that is not yet undone.
        isup_grade: The grade to save; None for the other actions.
        expected_grade: The stored grade that the reader was shown, None for no reading, or "any".
        shown_digest: The digest of the content that the reader saw, if the client knows it.
    """

    action: Action
    isup_grade: int | None = None
    expected_grade: int | Literal["any"] | None = "any"
    shown_digest: str | None = None


@dataclass(frozen=True, kw_only=True)
class ReadingContext:
    """What is recorded beside a reading: the case, the model's result, and the viewer's mode."""

    case_id: str | None = None
    model_grade: int | None = None
    model_name: str = ""
    is_blind: bool = False


def change_reading(
    directory: Path, key: ReadingKey, change: ReadingChange, context: ReadingContext
) -> int | None:
    """Apply `change`. Other readers' rows, superseded rows and the user's own columns are kept.

    Returns:
        The reader's grade afterwards, or None if there is none.

    Raises:
        ReadingConflictError: The slide or the reading has changed, or there is nothing to undo.
        TableError: corrections.csv cannot be parsed.
        OutputError: It, or the history, cannot be written.
    """
    if change.shown_digest and change.shown_digest != key.slide_digest:
        raise ReadingConflictError("Other tissue has been graded under this id. Read it again.")
    path, history_path = directory / paths.CORRECTIONS, directory / paths.READING_HISTORY
    with lock_table(path), history_path.open("a+b") as history_file:
        history = select_entries(read_history(directory, key.slide_id)[key.slide_id], key)
        with edit_table(path) as rows:
            row = pop_current_row(rows, key)
            previous_grade = get_row_grade(row)
            grade = _resolve_grade(change, previous_grade, history)
            if history:
                is_blind = grade is not None and grade == get_blind_grade(history)
            else:
                is_blind = context.is_blind and previous_grade is None and grade is not None
            read_at = datetime.now(UTC).isoformat(timespec="seconds")
            if grade is not None:
                cells = {
                    "isup_grade": str(grade),
                    "patient_id": context.case_id or row.get("patient_id", ""),
                    "model_said": "" if context.model_grade is None else str(context.model_grade),
                    "model": context.model_name,
                    "read_at": read_at,
                    "blind": "True" if is_blind else "",
                }
                rows.append(row | build_key_cells(key) | cells)
        if grade != previous_grade or change.action == "undo":
            entry = HistoryEntry(
                **vars(key),
                action=change.action,
                isup_grade=grade,
                previous_grade=previous_grade,
                blind=is_blind,
                read_at=read_at,
            )
            history_file.seek(max(0, history_file.seek(0, os.SEEK_END) - 1))
            separator = "" if history_file.read(1) in (b"", b"\n") else "\n"  # After a kill.
            history_file.write(f"{separator}{json.dumps(entry._asdict())}\n".encode())
    return grade


def read_history(directory: Path, slide_id: str | None = None) -> dict[str, list[HistoryEntry]]:
    """Read the changes to the readings of `slide_id`, or of every slide. Damaged lines are skipped.

    Returns:
        The entries by slide id, oldest first. Any other id gives an empty list.

    Raises:
        OutputError: The history exists, and cannot be read.
    """
    path = directory / paths.READING_HISTORY
    try:
        lines = path.read_bytes().splitlines()
    except FileNotFoundError:
        lines = []
    except OSError as error:
        raise OutputError(f"{path}: cannot be read ({error.strerror}).") from error
    needle = b"" if slide_id is None else json.dumps(slide_id).encode()
    history: dict[str, list[HistoryEntry]] = defaultdict(list)
    for line in (line for line in lines if needle in line):
        with suppress(ValueError, TypeError):
            entry = HistoryEntry(**json.loads(line))
            history[entry.slide_id].append(entry)
    return history


def select_entries(entries: Sequence[HistoryEntry], key: ReadingKey) -> list[HistoryEntry]:
    """Return those of one slide's `entries` that belong to the reader and content of `key`."""
    digests = (None, key.slide_digest)
    return [e for e in entries if e.reader == key.reader and e.slide_digest in digests]


def get_blind_grade(history: Sequence[HistoryEntry]) -> int | None:
    """Return the first grade in one reading's `history`, if it was given blind."""
    return history[0].isup_grade if history and history[0].blind else None


def get_undo_stack(history: Sequence[HistoryEntry]) -> list[int | None]:
    """Return the grades that successive undos of one reading would restore, the next one last."""
    stack: list[int | None] = []
    for entry in history:
        stack = stack[:-1] if entry.action == "undo" else [*stack, entry.previous_grade]
    return stack


def _resolve_grade(
    change: ReadingChange, stored_grade: int | None, history: Sequence[HistoryEntry]
) -> int | None:
    is_repeat = change.action != "undo" and change.isup_grade == stored_grade
    if change.expected_grade not in ("any", stored_grade) and not is_repeat:
        state = "withdrawn" if stored_grade is None else f"saved as {format_grade(stored_grade)}"
        raise ReadingConflictError(
            f"Meanwhile, your reading was {state.lower()} in another window."
        )
    if change.action != "undo":
        return change.isup_grade
    if not (stack := get_undo_stack(history)):
        raise ReadingConflictError("There is nothing to undo.")
    return stack[-1]

"""Terminal output of the commands, and their exit status."""

import logging
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import typer

if TYPE_CHECKING:  # `gleason --help` must not import these.
    from gleason.evaluation.comparison import Comparison
    from gleason.results import SlideGrade, SlideSummary

logger = logging.getLogger(__name__)

MAX_LISTED_ROWS = 30
_LAST_COLUMN_WIDTH = 27  # In 80 columns, this leaves room for a 32-character PANDA id.
_HEADLINE_METRICS = {"qwk": "QWK", "accuracy": "accuracy", "auc": "AUC"}


class ConsoleHandler(logging.Handler):
    """Writes log records to standard error, with the level's name before warnings and errors."""

    def emit(self, record: logging.LogRecord) -> None:
        """Write `record` to the current `sys.stderr`, which a progress bar may have replaced."""
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `header` as plain text. A cell that is None is left empty."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    table.columns[-1].max_width = _LAST_COLUMN_WIDTH
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def format_estimate(
    value: float | None, interval: Sequence[float] | None = None, sign: str = ""
) -> str:
    """Return `value` followed by its `interval`. With `sign="+"`, the sign is always shown."""
    if value is None:
        return "undefined"
    return f"{value:{sign}.4f}" + (f" ({interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


def print_metrics(metrics: Mapping[str, Any]) -> None:
    """Print the headline values of `metrics` (metrics.json) with their 95% intervals."""
    parent = metrics.get("parent")
    for key, name in _HEADLINE_METRICS.items():
        line = f"{name:9}{format_estimate(metrics[key], metrics['intervals'][key])}"
        if parent:
            line += f"; parent model {format_estimate(parent[key], parent['intervals'][key])}"
        print(line)
    print(f"Slides graded: {metrics['graded']:,}. Not graded: {metrics['not_graded']:,}.")
    if left_out := metrics.get("left_out"):
        counts = (f"{count:,} {cause.replace('_', ' ')}" for cause, count in left_out.items())
        print(f"Left out: {', '.join(counts)}.")


def print_grades(grades: Sequence["SlideGrade"]) -> None:
    """Print a row for each of the first `MAX_LISTED_ROWS` of `grades`."""
    rows = (
        (grade.slide_id, *_format_verdict(grade), grade.to_row()["review_reason"])
        for grade in grades[:MAX_LISTED_ROWS]
    )
    print_table(("slide", "ISUP grade", "score", "review reason"), rows)
    if len(grades) > MAX_LISTED_ROWS:
        print(f"... and {len(grades) - MAX_LISTED_ROWS:,} more")


def _format_verdict(grade: "SlideGrade") -> tuple[str, str | None]:
    if grade.status != "ok":
        return "not graded", None
    if grade.out_of_distribution:
        return f"uncertain (suggests {grade.isup_grade})", None
    return str(grade.isup_grade), grade.gleason_score


def print_comparison(comparison: "Comparison") -> None:
    """Print each method's QWK in `comparison`, and its difference from the first method's."""
    rows = []
    for result in comparison.methods:
        qwk, gain = result.pooled.metrics["qwk"], result.differences.get("qwk")
        difference = format_estimate(gain.value, gain.interval, "+") if gain else ""
        rows.append((result.method, format_estimate(qwk.value, qwk.interval), difference))
    print_table(("method", "QWK (95% interval)", "difference from the first"), rows)


def format_view_hint(directory: Path) -> str:
    """Return the shell command that opens the graded `directory` in the viewer."""
    return f"or: gleason view {shlex.quote(str(directory))}"


def print_summary_and_exit(
    slides: Sequence["SlideSummary | SlideGrade"], *outputs: object
) -> NoReturn:
    """Log the slides that are not `ok`, and print the status counts and the output paths.

    Args:
        slides: One result for each input.
        *outputs: The paths or hints to list under "Results".

    Raises:
        typer.Exit: Always. The status is 2 if every slide failed, 1 if some did, else 0.
    """
    for slide in [slide for slide in slides if slide.status != "ok"][:MAX_LISTED_ROWS]:
        prefix = "" if slide.slide_id in slide.message else f"{slide.slide_id}: "
        logger.warning("%s%s", prefix, slide.message)
    counts = Counter(slide.status for slide in slides)
    print("Slides: " + ", ".join(f"{count:,} {status}" for status, count in counts.items()))
    if counts["failed"] == len(slides):
        raise typer.Exit(2)
    print("Results: " + "\n         ".join(map(str, outputs)))
    raise typer.Exit(int(counts["failed"] > 0))

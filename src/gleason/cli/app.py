"""The commands. Each workflow is imported only when its verb runs."""

import io
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Unpack

import typer

import gleason
from gleason.cli import output
from gleason.cli.options import StrictCommand, add_option_flags
from gleason.errors import GleasonError
from gleason.options import (
    AdaptOptions,
    CompareOptions,
    EvaluateOptions,
    ExtractOptions,
    GradeOptions,
    InspectOptions,
    TrainOptions,
)
from gleason.runtime.garbage_collection import configure_garbage_collector

logger = logging.getLogger(__name__)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100, "help_option_names": ["-h", "--help"]},
)

SlidePaths = Annotated[list[Path], typer.Argument(help="Slide files, or directories of them.")]
InputPaths = Annotated[
    list[Path], typer.Argument(help="Slides or feature files, or directories of them.")
]
LabelsPath = Annotated[
    Path, typer.Argument(help="A CSV, TSV or XLSX table of slide ids and grades.")
]
ModelPath = Annotated[
    Path, typer.Option(help="A model.safetensors file, or the run directory that holds one.")
]
GradedPath = Annotated[Path, typer.Argument(help="The output directory of grade.")]
OutputPath = Annotated[Path, typer.Option(help="The output directory.")]


def _register_verb(command: Callable[..., None]) -> Callable[..., None]:
    return app.command(cls=StrictCommand)(add_option_flags(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"gleason {gleason.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Grade prostate cancer (ISUP 0-5) from H&E whole-slide images. For research use."""


@_register_verb
def demo(out: OutputPath = Path("demo")) -> None:
    """Train a model on synthetic biopsies, and grade new ones with it."""
    result = gleason.demo(out=out)
    print("These slides, their labels and the model are synthetic.")
    rows = (
        (grade.slide_id, result.drawn[grade.slide_id], grade.isup_grade, grade.gleason_score)
        for grade in result.grades
    )
    output.print_table(("slide", "true grade", "predicted grade", "score"), rows)
    view_hint = output.format_view_hint(result.report.parent)
    output.print_summary_and_exit(result.grades, result.report, view_hint)


@_register_verb
def inspect(slides: SlidePaths, out: OutputPath, **options: Unpack[InspectOptions]) -> None:
    """Check the resolution, tissue and quality of slides."""
    summaries = gleason.inspect(slides, out=out, **options)
    output.print_summary_and_exit(summaries, out / "slides.csv", out / "report.html")


@_register_verb
def extract(slides: SlidePaths, out: OutputPath, **options: Unpack[ExtractOptions]) -> None:
    """Extract tile features from slides. A rerun skips the finished slides."""
    output.print_summary_and_exit(gleason.extract(slides, out=out, **options), out)


@_register_verb
def train(labels: LabelsPath, out: OutputPath, **options: Unpack[TrainOptions]) -> None:
    """Cross-validate a method on a cohort, and save its model."""
    run = gleason.train(labels, out=out, **options)
    output.print_metrics(run.metrics)
    output.print_summary_and_exit(run.grades, out / run.model.name, out / "report.html")


@_register_verb
def compare(labels: LabelsPath, out: OutputPath, **options: Unpack[CompareOptions]) -> None:
    """Train several methods on the same folds, and test their differences."""
    result = gleason.compare(labels, out=out, **options)
    output.print_comparison(result.comparison)
    # A slide that failed for any method is reported as failed.
    all_grades = (grade for run in result.runs.values() for grade in run.grades)
    grades = {g.slide_id: g for g in sorted(all_grades, key=lambda g: g.status != "ok")}
    output.print_summary_and_exit(
        list(grades.values()), out / "comparison.csv", out / "report.html"
    )


@_register_verb
def grade(
    inputs: InputPaths, model: ModelPath, out: OutputPath, **options: Unpack[GradeOptions]
) -> None:
    """Grade slides, and write a report for each slide and case."""
    grades = gleason.grade(inputs, model=model, out=out, **options)
    if not grades:  # --watch was stopped before any input arrived.
        return
    output.print_grades(grades)
    output.print_summary_and_exit(
        grades, out / "grades.csv", out / "report.html", output.format_view_hint(out)
    )


@_register_verb
def evaluate(
    grades: Annotated[
        list[Path],
        typer.Argument(
            help="A graded directory, a run or a table of predicted grades. "
            "Each further one is compared with the first."
        ),
    ],
    labels: Annotated[Path, typer.Option(help="The table of reference grades.")],
    out: OutputPath,
    **options: Unpack[EvaluateOptions],
) -> None:
    """Score predicted grades, from any source, against labels."""
    result = gleason.evaluate(grades, labels=labels, out=out, **options)
    if result.comparison:
        print(f"{result.metrics['method']}:")
    output.print_metrics(result.metrics)
    if result.comparison:
        output.print_comparison(result.comparison)
    print(f"Results: {result.report}")


@_register_verb
def adapt(
    inputs: InputPaths,
    model: ModelPath,
    out: OutputPath,
    labels: Annotated[
        Path | None, typer.Option(help="Labels for some of the inputs, such as corrections.csv.")
    ] = None,
    **options: Unpack[AdaptOptions],
) -> None:
    """Adapt a model to your laboratory's slides."""
    result = gleason.adapt(inputs, model=model, out=out, labels=labels, **options)
    print(f"Adaptation: {result.adaptation}")
    outputs = [out / result.model.name]
    if "parent" in result.metrics:
        output.print_metrics(result.metrics)
        outputs.append(out / "report.html")
    output.print_summary_and_exit(result.slides, *outputs)


@_register_verb
def suggest(
    graded: GradedPath,
    count: Annotated[int, typer.Option(help="The number of slides to suggest.")],
    out: Annotated[Path | None, typer.Option(help="The output directory. Default: GRADED.")] = None,
) -> None:
    """List the graded slides that are most worth labelling next."""
    suggestions = gleason.suggest(graded, count=count, out=out)
    output.print_table(("slide", "rank", "reason"), suggestions[: output.MAX_LISTED_ROWS])
    print(f"Results: {(out or graded) / 'suggestions.csv'}")


@_register_verb
def view(
    directory: GradedPath,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    reader: Annotated[str | None, typer.Option(help="Your name, for your readings.")] = None,
    blind: Annotated[
        bool, typer.Option("--blind", help="Hide each result until you have saved your grade.")
    ] = False,
    labels: Annotated[
        Path | None, typer.Option(help="Reference grades, shown after each reading with a kappa.")
    ] = None,
) -> None:
    """Open graded slides in a viewer, to confirm or correct their grades."""
    gleason.view(
        directory, port=port, open_browser=browser, reader=reader, blind=blind, labels=labels
    )


@_register_verb
def export(
    graded: GradedPath,
    out: OutputPath,
    format: Annotated[str, typer.Option(help="The format to write: dicom.")] = "dicom",
) -> None:
    """Write results as DICOM objects, which carry the patient's identity."""
    exports = gleason.export(graded, format=format, out=out)
    output.print_summary_and_exit(exports, out / "exports.csv", out / "dicom")


def main() -> None:
    """Run the command line. An expected error is logged, and exits with status 2."""
    configure_garbage_collector()
    logging.getLogger("gleason").addHandler(output.ConsoleHandler())
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK") != "0":
        sys.stdout = io.StringIO()  # Every rank returns the result; only rank 0 prints it.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a slide id's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="gleason")
    except GleasonError as error:
        logger.debug("Traceback of the error:", exc_info=True)
        logger.error("%s", error)
        sys.exit(2)

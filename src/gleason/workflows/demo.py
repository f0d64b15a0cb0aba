"""The `demo` verb: the whole pipeline, from slides to reports, on synthetic biopsies."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gleason.errors import OutputError
from gleason.experiment.artifacts import TrainingRun
from gleason.experiment.config import ExperimentConfig
from gleason.experiment.lifecycle import train_method
from gleason.files import check_output_directory, claim_output_directory, write_csv
from gleason.grades import GRADES, SCORES, GleasonScore
from gleason.grading.pipeline import GradingConfig, grade_inputs
from gleason.path_types import StrPath
from gleason.reports import paths
from gleason.results import SlideGrade
from gleason.runtime.progress import track_progress
from gleason.slides.synthetic import draw_biopsy

SLIDES_PER_GRADE = 8
TRAINING_LENGTH_MM = 1.3
NEW_LENGTH_MM = 2.6


@dataclass(frozen=True, kw_only=True)
class Demo:
    """The results of `demo`.

    Attributes:
        run: The training run on the synthetic cohort.
        grades: The results of the new slides.
        drawn: The grade with which each new slide was generated, by slide id.
        report: The index of the results directory.
    """

    run: TrainingRun
    grades: list[SlideGrade]
    drawn: dict[str, int]
    report: Path


def demo(*, out: StrPath) -> Demo:
    """Generate a synthetic cohort, train on it, and grade six slides that the model has not seen.

    Args:
        out: The directory for the slides, their labels, `run/` and `results/`.

    Returns:
        The training run and the grades.

    Raises:
        OutputError: `out` holds a file that would be lost.
        DownloadError: The default encoder is not cached, and cannot be downloaded.
    """
    directory = Path(out)
    labels, new_labels = directory / "labels.csv", directory / "new-labels.csv"
    slides, new_slides = directory / "slides", directory / "new-slides"
    run_directory, results_directory = directory / "run", directory / "results"
    scores = _assign_scores("synthetic", SLIDES_PER_GRADE * len(GRADES))
    new_scores = _assign_scores("synthetic-new", len(GRADES))
    with claim_output_directory(directory, "demo"):
        check_output_directory(run_directory, "train")
        check_output_directory(results_directory, "grade")
        for path in (run_directory, results_directory):
            if path.exists() and not labels.exists():  # An earlier demo writes the labels first.
                raise OutputError(
                    f"{path}: already exists, and is not an output of `gleason demo`. "
                    "Move it, or choose another --out."
                )
        _draw_slides(slides, scores, first_seed=0, length_mm=TRAINING_LENGTH_MM)
        _draw_slides(new_slides, new_scores, first_seed=len(scores), length_mm=NEW_LENGTH_MM)
        _write_labels(labels, scores, slides_per_case=1)
        _write_labels(new_labels, new_scores, slides_per_case=3)
        experiment = ExperimentConfig.from_options({"slides": slides}, synthetic=True)
        run = train_method(None, labels, run_directory, experiment)
        config = GradingConfig(table=new_labels)
        grades = grade_inputs(new_slides, run.model, results_directory, config)
    return Demo(
        run=run,
        grades=grades,
        drawn={slide_id: score.grade for slide_id, score in new_scores.items()},
        report=results_directory / paths.INDEX,
    )


def _assign_scores(prefix: str, slide_count: int) -> dict[str, GleasonScore]:
    """Cycle through the grades, and within each grade through its Gleason scores."""
    scores_by_grade = [[score for score in SCORES if score.grade == grade] for grade in GRADES]
    scores = {}
    for index in range(slide_count):
        cycle, grade = divmod(index, len(GRADES))
        candidates = scores_by_grade[grade]
        scores[f"{prefix}-{index + 1:02}"] = candidates[cycle % len(candidates)]
    return scores


def _draw_slides(
    directory: Path, scores: Mapping[str, GleasonScore], *, first_seed: int, length_mm: float
) -> None:
    title = f"Drawing {len(scores)} synthetic biopsies"
    with track_progress(title, len(scores)) as report_progress:
        for index, (slide_id, score) in enumerate(scores.items()):
            report_progress(index, slide_id)
            if not (path := directory / f"{slide_id}.tiff").exists():
                draw_biopsy(path, score, first_seed + index, length_mm=length_mm)


def _write_labels(path: Path, scores: Mapping[str, GleasonScore], *, slides_per_case: int) -> None:
    rows = [
        {
            "slide_id": slide_id,
            "case_id": f"synthetic-case-{index // slides_per_case + 1}",
            "isup_grade": score.grade,
            "gleason_score": str(score),
        }
        for index, (slide_id, score) in enumerate(scores.items())
    ]
    write_csv(path, list(rows[0]), rows)

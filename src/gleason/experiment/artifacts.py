"""Execution of a run: its folds, then its tables, report and model file."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from gleason.evaluation.config import EvaluationConfig
from gleason.evaluation.metrics import compute_metrics
from gleason.experiment.mask_overlays import compare_with_masks
from gleason.experiment.model_file import check_existing_model, write_run_model
from gleason.experiment.run import Run
from gleason.files import write_bytes, write_csv
from gleason.formatting import format_number
from gleason.inference.ensemble import Ensemble
from gleason.models.serialisation import MODEL_FILE_NAME, read_model_info
from gleason.reports.pages.run import MaskOverlay, write_evaluation
from gleason.results import GRADE_COLUMNS, SlideGrade
from gleason.runtime.resources import WorkerResources
from gleason.training.cross_validation import CrossValidation, OutOfFoldResults
from gleason.training.distributed import DistributedContext
from gleason.training.scheduler import train_folds
from gleason.training.suspect_labels import write_suspect_labels

logger = logging.getLogger(__name__)

RUN_RECORD_NAME = "run.json"
HEADLINE_METRICS = ("qwk", "accuracy", "auc")


@dataclass(frozen=True, kw_only=True)
class TrainingRun:
    """The out-of-fold results of a run. The field names are the keys of run.json.

    Attributes:
        model: The model file.
        qwk: The quadratic weighted kappa, or None if it is undefined.
        accuracy: The fraction of slides whose grade equals the label.
        auc: The macro average of the grades' one-against-rest AUCs.
        metrics: The content of metrics.json.
        grades: One result for each tested or unusable slide.
        fold_of: The index of the fold that tested each slide.
        thresholded: Each slide's six decisions at ROC-optimal thresholds.
        history: One row for each fold, stage and epoch.
        notes: How the cohort was split, and which rows and slides were left out.
    """

    model: Path
    qwk: float | None
    accuracy: float | None
    auc: float | None
    metrics: dict[str, Any] = field(repr=False)
    grades: list[SlideGrade] = field(repr=False)
    fold_of: dict[str, int] = field(repr=False)
    thresholded: dict[str, list[bool]] = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    notes: list[str]


def execute_run(run: Run, distributed: DistributedContext) -> TrainingRun:
    """Train the unfinished folds of `run`, and write its outputs.

    run.json is written last, so its presence marks a complete run, which is not trained again.

    Args:
        run: The run, whose output directory the caller has claimed.
        distributed: The `torchrun` process group, or a single process.

    Returns:
        The out-of-fold results.

    Raises:
        OutputError: The directory holds another run's model, or cannot be written.
        ModelError: Training failed.
    """
    record_path, adapter = run.output_directory / RUN_RECORD_NAME, TypeAdapter(TrainingRun)
    model_path = run.output_directory / MODEL_FILE_NAME
    has_model = check_existing_model(
        run.output_directory,
        lambda info: info.run == run.digest,
        overwrite=run.data.config.training.overwrite,
    )
    if has_model and record_path.exists():
        logger.info("%s is already trained", run.method.name)
        if updated := _update_breakdowns(run, adapter.validate_json(record_path.read_bytes())):
            write_bytes(record_path, adapter.dump_json(updated))
    else:
        train_folds(run.jobs, f"Training {run.method.name}", run.data.executor, distributed)
        cross_validation = _build_cross_validation(run)
        out_of_fold = cross_validation.grade_out_of_fold()
        record_path.unlink(missing_ok=True)
        result = _write_results(run, out_of_fold)
        write_run_model(run, cross_validation, {k: result.metrics[k] for k in HEADLINE_METRICS})
        write_bytes(record_path, adapter.dump_json(result))
    shutil.rmtree(run.checkpoint_directory, ignore_errors=True)
    for warning in run.leakage_warnings:
        logger.warning(warning)
    for caveat in read_model_info(model_path).to_card().get_caveats():
        logger.warning("Model caveat: %s.", caveat)
    return replace(adapter.validate_json(record_path.read_bytes()), model=model_path)


def _build_cross_validation(run: Run) -> CrossValidation:
    config, parent = run.data.config.training, None
    if run.method.parent:
        device = "cpu" if run.data.executor.cluster else run.data.executor.devices[0]
        resources = WorkerResources(device, torch.get_num_threads())
        parent = Ensemble(run.method.parent.path, run.method.specimen, resources)
    return CrossValidation(
        run.jobs,
        run.manifest,
        run.splits,
        coverage=config.coverage,
        sensitivity=config.sensitivity,
        parent=parent,
    )


def _write_results(run: Run, out_of_fold: OutOfFoldResults) -> TrainingRun:
    directory, seed, notes = run.output_directory, run.data.config.split.seed, run.notes
    by_slide = out_of_fold.grades | {grade.slide_id: grade for grade in run.manifest.unusable}
    labels = [label for label in run.data.labels if label.slide_id in by_slide]
    grades = [by_slide[label.slide_id] for label in labels]
    tile_auc, overlays = compare_with_masks(run.manifest.entries, out_of_fold.masked)
    extra_metrics: dict[str, object] = {}
    if out_of_fold.parent_grades:
        parent_grades = list(out_of_fold.parent_grades.values())
        parent = compute_metrics(labels, parent_grades, groups=run.splits.groups, seed=seed)
        extra_metrics["parent"] = parent.to_json()
        notes.append(
            f"On the same slides, the parent model has QWK {format_number(parent.qwk)} and "
            f"accuracy {format_number(parent.accuracy)}."
        )
    run.splits.write(directory / "splits.csv")
    rows = (grade.to_row() | {"fold": out_of_fold.fold_of.get(grade.slide_id)} for grade in grades)
    write_csv(directory / "predictions.csv", (*GRADE_COLUMNS, "fold"), rows)
    write_suspect_labels(directory / "suspect_labels.csv", labels, by_slide)
    result = TrainingRun(
        model=Path(MODEL_FILE_NAME),
        qwk=None,
        accuracy=None,
        auc=None,
        metrics=extra_metrics | {"tile_auc": tile_auc, "provenance": run.build_provenance()},
        grades=grades,
        fold_of=out_of_fold.fold_of,
        thresholded=out_of_fold.thresholded,
        history=out_of_fold.history,
        notes=notes,
    )
    return _evaluate_run(run, result, overlays)


def _evaluate_run(run: Run, result: TrainingRun, overlays: Sequence[MaskOverlay]) -> TrainingRun:
    """Write metrics.json, the report and its figures, and return `result` with the metrics."""
    slide_ids = {grade.slide_id for grade in result.grades}
    _, metrics = write_evaluation(
        run.output_directory,
        [label for label in run.data.labels if label.slide_id in slide_ids],
        result.grades,
        title=f"{run.method.name}, out of fold",
        config=run.data.config.evaluation,
        notes=result.notes,
        groups=run.splits.groups,
        thresholded=result.thresholded,
        left_out=run.data.left_out,
        provenance=result.metrics.get("provenance"),
        extra_metrics={key: value for key, value in result.metrics.items() if key == "parent"},
        curves=result.history,
        overlays=overlays,
        tile_auc=result.metrics["tile_auc"],
        synthetic=run.is_synthetic,
    )
    return replace(result, metrics=metrics, **{name: metrics[name] for name in HEADLINE_METRICS})


def _update_breakdowns(run: Run, stored: TrainingRun) -> TrainingRun | None:
    """Evaluate a finished run again if its --subgroup or --threshold options have changed."""
    config, metrics = run.data.config, stored.metrics
    thresholds = {point["threshold"] for point in metrics.get("operating_points", ())} - {None}
    previous = set(metrics.get("subgroups", ())), thresholds or set(EvaluationConfig.thresholds)
    if previous == (set(config.columns.subgroups), set(config.evaluation.thresholds)):
        return None
    if metrics["tile_auc"] is not None:  # The mask overlays cannot be drawn without checkpoints.
        logger.warning(
            "--subgroup and --threshold do not change the report of a finished run with --masks. "
            "Pass them to `gleason evaluate %s`.",
            run.output_directory,
        )
        return None
    return _evaluate_run(run, stored, ())

"""Assembly of a run's model file, and the check before one is replaced."""

from collections.abc import Callable, Mapping
from pathlib import Path

from gleason.errors import ModelError, OutputError
from gleason.experiment.run import Run
from gleason.inference.ensemble import DETECTOR_PART, PARENT_PREFIX
from gleason.models.serialisation import (
    MODEL_FILE_NAME,
    Arrays,
    ModelInfo,
    read_model_info,
    read_model_tensors,
    write_model,
)
from gleason.training.cross_validation import CrossValidation, get_development_slides


def check_existing_model(
    directory: Path, is_current: Callable[[ModelInfo], bool], *, overwrite: bool
) -> bool:
    """Check whether `directory` already holds this run's model.

    Args:
        directory: The run's output directory.
        is_current: Tests whether a stored model belongs to this run.
        overwrite: Whether another model may be replaced.

    Returns:
        True if a model is there and `is_current` accepts it.

    Raises:
        OutputError: Another model is there, and `overwrite` is false.
    """
    path = directory / MODEL_FILE_NAME
    try:
        has_current_model = is_current(read_model_info(path))
    except ModelError:
        has_current_model = False
    if path.exists() and not has_current_model and not overwrite:
        raise OutputError(
            f"{path}: was trained with other data or settings. "
            "Choose another --out, or pass --overwrite."
        )
    return has_current_model


def write_run_model(
    run: Run, cross_validation: CrossValidation, metrics: Mapping[str, float | None]
) -> ModelInfo:
    """Write the ensemble of the finished folds of `run`.

    A fine-tuned model embeds its parent, unless its own labels cover every grade.

    Args:
        run: The run, whose jobs have finished.
        cross_validation: Its held-out predictions.
        metrics: The out-of-fold metrics that reports show beside the model's name.

    Returns:
        The model's metadata.

    Raises:
        OutputError: The file cannot be written.
    """
    manifest, parent = run.manifest, run.method.parent
    postprocessor = cross_validation.fit_final_postprocessor()
    grade_weights = cross_validation.compute_final_grade_weights()
    parts: dict[str, Arrays] = {DETECTOR_PART: postprocessor.detectors[0].to_arrays()}
    for job in run.jobs:
        weights = job.load_result().weights
        parts[f"fold{job.index}"] = {name: tensor.numpy() for name, tensor in weights.items()}
    grades_seen = {entry.label.grade for job in run.jobs for entry in job.training}
    embedded_parent = None
    if parent and min(grade_weights) < 1:
        embedded_parent = parent.info
        grades_seen.update(parent.info.grades_seen)
        parts |= {PARENT_PREFIX + k: v for k, v in read_model_tensors(parent.path).items()}
    digests = {manifest.content_digests[s] for s in get_development_slides(run.splits.folds)}
    info = ModelInfo(
        blueprint=run.spec,
        recipe=run.method.recipe.model_dump(),
        fingerprint=manifest.fingerprint,
        calibration=postprocessor.calibration.model_dump(),
        minimum_area=postprocessor.minimum_area,
        grades_seen=tuple(sorted(grades_seen)),
        training_slides=tuple(sorted(digests | run.parent_slide_digests)),
        folds=len(run.jobs),
        split=run.splits.description,
        validation=dict(metrics),
        synthetic=run.is_synthetic,
        run=run.digest,
        provenance=run.build_provenance(),
        parent=embedded_parent,
        grade_weights=grade_weights if embedded_parent else (),
    )
    write_model(run.output_directory / MODEL_FILE_NAME, info, parts)
    return info

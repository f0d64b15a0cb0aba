"""`train`: from labelled slides or features to a model and its out-of-fold results."""

from pathlib import Path
from typing import Unpack

from gleason.cohort.tables.table import TableSource
from gleason.configuration import validate_options
from gleason.experiment.artifacts import TrainingRun
from gleason.experiment.config import ExperimentConfig
from gleason.experiment.lifecycle import train_method
from gleason.options import TrainOptions
from gleason.path_types import StrPath


def train(labels: TableSource, *, out: StrPath, **options: Unpack[TrainOptions]) -> TrainingRun:
    """Cross-validate a method, and save the ensemble of its folds as `out/model.safetensors`.

    After an interruption, the same call resumes from the last saved epoch.

    Args:
        labels: A CSV, TSV or XLSX file, or a pandas DataFrame, of slide ids and grades.
        out: The output directory. It also receives `predictions.csv`, `metrics.json`,
            `splits.csv`, `suspect_labels.csv`, `report.html` and `figures/`.
        **options: The options of `gleason train --help`, with underscores for hyphens. Exactly
            one of `slides` (a directory) and `features` (one directory or several) is required.
            The most used others are `method`, `folds`, `epochs`, `seed`, `encoder`, `masks` and
            `init`. `network` and `recipe` are dictionaries that override the method's settings.

    Returns:
        The path of the model, with the out-of-fold metrics and grades.

    Raises:
        SettingsError: An option is unknown or invalid.
        TableError: The labels are unreadable or ambiguous, or match no slide.
        FeatureError: No slide is usable, or the features are incompatible.
        ModelError: The encoder or the parent model cannot be loaded, or training diverged.
        OutputError: `out` holds another model, or a file that would be overwritten.
    """
    options = validate_options(TrainOptions, options)
    config = ExperimentConfig.from_options(options)
    return train_method(options.get("method"), labels, Path(out), config)

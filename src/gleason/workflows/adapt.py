"""`adapt`: from a trained model and a laboratory's own slides to a model for that laboratory."""

import logging
from pathlib import Path
from typing import Any, Unpack

from gleason.adaptation.adapted_model import ModelState
from gleason.adaptation.local_cohort import load_local_cohort
from gleason.adaptation.pipeline import AdaptationRun, Adapter
from gleason.cohort.labels import match_slides, read_labels
from gleason.cohort.sources import Paths, find_sources, resolve_paths
from gleason.cohort.tables.table import TableSource, get_source_path
from gleason.configuration import validate_options
from gleason.errors import SlideError
from gleason.experiment.config import ExperimentConfig
from gleason.experiment.model_file import check_existing_model
from gleason.features.io.loading import find_feature_files
from gleason.files import claim_output_directory
from gleason.models.serialisation import read_model_info, read_model_tensors
from gleason.options import AdaptOptions
from gleason.path_types import StrPath
from gleason.runtime.executor import create_executor

logger = logging.getLogger(__name__)


def adapt(
    inputs: Paths,
    *,
    model: StrPath,
    out: StrPath,
    labels: "TableSource | None" = None,
    **options: Unpack[AdaptOptions],
) -> AdaptationRun:
    """Adapt a model to a laboratory's slides, and save it as `out/model.safetensors`.

    Without labels, only the shift of the features is fitted. With ten or more, the calibration,
    the thresholds and the out-of-distribution reference are fitted too, and with fifty patients
    the networks are fine-tuned. A step is kept only if it beats the parent on held-out slides.

    Args:
        inputs: The laboratory's slides or feature files, labelled or not, or their directories.
        model: The parent: a model.safetensors file, or the run directory that holds one.
        out: The output directory. With labels, it also receives `report.html`.
        labels: A label table or DataFrame for some of the inputs, such as `corrections.csv`.
        **options: The options of `gleason adapt --help`, with underscores for hyphens.

    Returns:
        The path of the model, what was fitted, and the held-out metrics.

    Raises:
        SettingsError: An option is unknown or invalid.
        SlideError: There are no inputs.
        TableError: The labels are unreadable or ambiguous, or match no input.
        FeatureError: No input is usable.
        ModelError: The model or its encoder cannot be loaded.
        OutputError: `out` holds another model, or a file that would be overwritten.
    """
    paths, directory = resolve_paths(inputs), Path(out).absolute()
    merged: Any = {**validate_options(AdaptOptions, options), "features": paths, "init": model}
    config = ExperimentConfig.from_options(merged)
    assert config.training.init
    parent = ModelState(
        read_model_info(config.training.init), dict(read_model_tensors(config.training.init))
    )
    sources = find_sources(paths, config.extraction, required=False)
    feature_paths = find_feature_files(paths, {source.slide_id for source in sources})
    if not sources and not feature_paths:
        raise SlideError(f"{', '.join(map(str, paths))}: no slides or feature files were found.")
    matched, notes, read_paths = [], [], config.input_paths
    if labels is not None:
        table = read_labels(labels, config.columns)
        slide_ids = [*feature_paths, *(source.slide_id for source in sources)]
        matched, notes = match_slides(table, slide_ids).labels, table.notes
        read_paths.append(get_source_path(labels))
        if missing := len(table.labels) - len(matched):
            notes = [*notes, f"Labels without an input: {missing:,}."]
    executor = create_executor(config.extraction)
    with claim_output_directory(directory, "adapt", inputs=read_paths):
        cohort = load_local_cohort(
            sources,
            feature_paths,
            info=parent.info,
            config=config.extraction,
            executor=executor,
            mpp_by_slide={label.slide_id: label.mpp for label in matched},
            cache_directory=directory / "features",
        )
        adapter = Adapter(
            parent=parent,
            cohort=cohort,
            labels=[label for label in matched if label.slide_id in cohort.feature_paths],
            config=config,
            device="cpu" if executor.cluster else executor.devices[0],
            output_directory=directory,
        )
        check_existing_model(
            directory, lambda info: info.run == adapter.digest, overwrite=config.training.overwrite
        )
        result = adapter.run(notes)
    for note in result.notes:
        logger.warning(note)
    return result

"""The `extract` verb: encode slides into a features directory."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from gleason.cohort.labels import ColumnConfig, read_slide_metadata
from gleason.cohort.sources import (
    Paths,
    apply_mpp_overrides,
    find_sources,
    resolve_paths,
)
from gleason.configuration import validate_options
from gleason.extraction_config import ExtractionConfig
from gleason.features.extraction import (
    FeatureDirectory,
    has_augmented_copies,
    read_directory_fingerprint,
)
from gleason.features.extractor import build_extractor
from gleason.features.pipeline import update_feature_directory
from gleason.files import claim_output_directory
from gleason.formatting import format_truncated_list
from gleason.options import ExtractOptions
from gleason.path_types import StrPath
from gleason.results import SlideSummary
from gleason.runtime.executor import create_executor
from gleason.slides.discovery import SlideSource

logger = logging.getLogger(__name__)


def extract(
    slides: Paths, *, out: StrPath, **options: Unpack[ExtractOptions]
) -> list[SlideSummary]:
    """Write each slide's features to `out/<slide_id>.h5`, and its row to `out/slides.csv`.

    Features that are up to date are reused, and the rows of earlier batches are kept.

    Args:
        slides: Slide files, or directories to search.
        out: The features directory. Options that are not given follow the files in it.
        **options: The options of `gleason extract`, with underscores. `encoder="pixels"` stores
            the tiles themselves, for the mosaic methods.

    Returns:
        One summary per input slide, sorted by id. A slide that fails has the status `failed`.

    Raises:
        SettingsError: An option is invalid.
        SlideError: There are no slides, or two have the same id.
        TableError: `table` cannot be read.
        ModelError: The encoder cannot be loaded.
        OutputError: `out` holds other features, or a file that gleason must not overwrite.
    """
    options, output_directory = validate_options(ExtractOptions, options), Path(out).absolute()
    config, paths = ExtractionConfig.from_options(options), resolve_paths(slides)
    sources = find_sources(paths, config)
    if "table" in options:
        sources = _apply_table(sources, options["table"], ColumnConfig(id=options.get("id_column")))
    if config.augmentation == "auto" and has_augmented_copies(output_directory):
        config = replace(config, augmentation="on")
    executor = create_executor(config)
    extractor = build_extractor(config, executor, read_directory_fingerprint(output_directory))
    with claim_output_directory(output_directory, "extract", inputs=[options.get("table"), *paths]):
        directory = FeatureDirectory(output_directory, extractor)
        return update_feature_directory(directory, sources, executor)


def _apply_table(
    sources: list[SlideSource], table: StrPath, columns: ColumnConfig
) -> list[SlideSource]:
    slide_ids = [source.slide_id for source in sources]
    metadata = read_slide_metadata(table, columns, slide_ids=slide_ids, read_cases=False)
    if unlisted := [slide_id for slide_id in slide_ids if slide_id not in metadata]:
        logger.warning("Slides without a row in --table: %s.", format_truncated_list(unlisted))
    return apply_mpp_overrides(sources, {slide_id: row.mpp for slide_id, row in metadata.items()})

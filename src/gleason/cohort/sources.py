"""The input slides of a verb, with the user's overrides of their scale and region."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from gleason.errors import SettingsError, SlideError
from gleason.extraction_config import ExtractionConfig
from gleason.formatting import format_truncated_list
from gleason.ids import FEATURE_SUFFIXES
from gleason.path_types import StrPath
from gleason.quality import Quality
from gleason.slides.annotations.paths import index_annotation_files
from gleason.slides.discovery import SlideSource, find_slides, list_visible_files

logger = logging.getLogger(__name__)

Paths = StrPath | Iterable[StrPath]

NO_REGION_WARNING = "--regions has no file for this slide, so the whole slide was read"


def resolve_paths(paths: Paths) -> list[Path]:
    """Return one path or several as absolute paths, which cluster workers need."""
    path_list = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [Path(path).absolute() for path in path_list]


def find_sources(
    paths: Paths, config: ExtractionConfig, *, required: bool = True
) -> list[SlideSource]:
    """Find slides, and apply `config.slide_mpp` and `config.regions` to them.

    Args:
        paths: Slide files, or directories to search.
        config: The extraction options.
        required: Whether finding no slide is an error.

    Returns:
        The slides, sorted by id.

    Raises:
        SlideError: A path does not exist, two slides have one id, or there are no slides.
        SettingsError: `config.regions` holds no GeoJSON file.
    """
    paths = resolve_paths(paths)
    sources = [replace(source, mpp=config.slide_mpp) for source in find_slides(paths)]
    if required and not sources:
        raise SlideError(f"{', '.join(map(str, paths))}: no slides were found.")
    slide_files = {file for source in sources for file in source.files}
    if ignored := [
        path.name
        for path in paths
        if path.is_file() and path.suffix.lower() not in FEATURE_SUFFIXES
        if path not in slide_files
    ]:
        logger.warning("Ignoring files that are not slides: %s.", format_truncated_list(ignored))
    return _apply_regions(sources, config.regions) if config.regions else sources


def _apply_regions(sources: list[SlideSource], regions_path: Path) -> list[SlideSource]:
    files = list_visible_files(regions_path) if regions_path.is_dir() else [regions_path]
    regions = index_annotation_files(filter(Path.is_file, files), include_images=False)
    if not regions:
        raise SettingsError(f"--regions {regions_path}: no .geojson file was found.")
    if missing := [source.slide_id for source in sources if source.slide_id not in regions]:
        logger.warning(
            "Slides without a file in --regions are read whole: %s.", format_truncated_list(missing)
        )
    return [
        replace(source, region=regions[source.slide_id])
        if source.slide_id in regions
        else replace(source, warnings=(*source.warnings, NO_REGION_WARNING))
        for source in sources
    ]


def add_source_warnings(quality: Quality, source: SlideSource) -> Quality:
    """Return `quality` with the warnings of `source`, such as a missing region file."""
    return replace(quality, warnings=(*quality.warnings, *source.warnings))


def apply_mpp_overrides(
    sources: Iterable[SlideSource], mpp_by_slide: Mapping[str, float | None]
) -> list[SlideSource]:
    """Return `sources` with the scales in `mpp_by_slide`, which override `--slide-mpp`."""
    return [
        replace(source, mpp=mpp_by_slide.get(source.slide_id) or source.mpp) for source in sources
    ]

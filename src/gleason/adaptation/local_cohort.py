"""The features of a laboratory's own slides, extracted as a model requires them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gleason.cohort.sources import apply_mpp_overrides
from gleason.errors import FeatureError, SlideError
from gleason.extraction_config import ExtractionConfig
from gleason.features.compatibility import check_feature_compatibility
from gleason.features.extraction import FeatureDirectory
from gleason.features.extractor import build_model_extractor
from gleason.features.io.loading import read_tiles
from gleason.features.pipeline import extract_missing_slides
from gleason.inference.descriptor import SlideDescriptor, compute_descriptor
from gleason.inference.out_of_distribution import REFERENCE_TILES_PER_SLIDE
from gleason.inference.postprocessing import check_stain
from gleason.models.serialisation import ModelInfo
from gleason.results import SlideSummary
from gleason.runtime.executor import JobExecutor
from gleason.runtime.progress import track_progress
from gleason.slides.discovery import SlideSource


@dataclass(frozen=True)
class LocalCohort:
    """The usable slides' feature files, descriptors and digests by id, and a row for each input."""

    feature_paths: dict[str, Path] = field(default_factory=dict)
    descriptors: dict[str, SlideDescriptor] = field(default_factory=dict)
    content_digests: dict[str, str] = field(default_factory=dict)
    summaries: dict[str, SlideSummary] = field(default_factory=dict)


def load_local_cohort(
    sources: Sequence[SlideSource],
    feature_paths: Mapping[str, Path],
    *,
    info: ModelInfo,
    config: ExtractionConfig,
    executor: JobExecutor,
    mpp_by_slide: Mapping[str, float | None],
    cache_directory: Path,
) -> LocalCohort:
    """Extract the slides, and check every input's features against a model.

    Args:
        sources: The inputs that are slides.
        feature_paths: The inputs that are feature files, by slide id.
        info: The model.
        config: The extraction options.
        executor: Runs the extraction.
        mpp_by_slide: Resolutions from the label table.
        cache_directory: Receives a subdirectory for the extracted features.

    Returns:
        The cohort. An input that cannot be used has only its row.

    Raises:
        FeatureError: No input is usable.
        ModelError: The model's features cannot be extracted from slides.
    """
    cohort, paths = LocalCohort(), dict(feature_paths)
    if sources:
        extractor = build_model_extractor(config, executor, info.fingerprint)
        directory = FeatureDirectory(cache_directory / extractor.fingerprint.digest, extractor)
        sources = apply_mpp_overrides(sources, mpp_by_slide)
        summaries = extract_missing_slides(directory, sources, executor)
        for source, summary in zip(sources, summaries, strict=True):
            cohort.summaries[source.slide_id] = summary
            if summary.status == "ok":
                paths[source.slide_id] = directory.get_feature_path(source)
    with track_progress("Checking the features", len(paths)) as report_progress:
        for index, (slide_id, path) in enumerate(sorted(paths.items())):
            report_progress(index, slide_id)
            try:
                cohort.summaries[slide_id] = _add_slide(cohort, slide_id, path, info, config)
            except (FeatureError, SlideError) as error:
                cohort.summaries[slide_id] = SlideSummary(slide_id, "failed", str(error))
    if not cohort.feature_paths:
        first = next(iter(cohort.summaries.values()))
        raise FeatureError(f"No input is usable. {first.slide_id}: {first.message}")
    return cohort


def _add_slide(
    cohort: LocalCohort, slide_id: str, path: Path, info: ModelInfo, config: ExtractionConfig
) -> SlideSummary:
    tiles = read_tiles(path)
    if not len(tiles.values):
        return SlideSummary(slide_id, "no_tissue", "no tissue was found")
    check_stain(slide_id, tiles)
    check_feature_compatibility(
        tiles, info.fingerprint, info.blueprint.width, subject=path.name, precision=config.precision
    )
    cohort.feature_paths[slide_id] = path
    descriptor = compute_descriptor(tiles.values, tiles.layout.tissue if tiles.layout else None)
    cohort.descriptors[slide_id] = descriptor.limit_tiles(REFERENCE_TILES_PER_SLIDE)
    cohort.content_digests[slide_id] = tiles.get_content_digest(path)
    return SlideSummary(slide_id, "ok", tiles=len(tiles.values), quality=tiles.quality)

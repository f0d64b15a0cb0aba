"""Extraction of a batch of slides into a features directory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gleason.cohort.sources import add_source_warnings
from gleason.features.extraction import SLIDES_FILE_NAME, FeatureDirectory, read_slide_rows
from gleason.features.io.store import FeatureHeader
from gleason.files import lock_directory, write_csv
from gleason.results import SLIDE_COLUMNS, SlideSummary
from gleason.runtime.executor import JobExecutor
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.resources import WorkerResources, allocate_slide_workers
from gleason.runtime.slide_job import SlideSummaryJob
from gleason.slides.discovery import SlideSource


def extract_missing_slides(
    directory: FeatureDirectory, sources: Sequence[SlideSource], executor: JobExecutor
) -> list[SlideSummary]:
    """Lock a cache directory and call `update_feature_directory`."""
    with lock_directory(directory.path):
        return update_feature_directory(directory, sources, executor)


def update_feature_directory(
    directory: FeatureDirectory, sources: Sequence[SlideSource], executor: JobExecutor
) -> list[SlideSummary]:
    """Extract the slides whose features are missing or stale, and merge their rows into slides.csv.

    Args:
        directory: The features directory, which the caller has locked.
        sources: The slides of this batch.
        executor: Runs the extractions.

    Returns:
        One summary for each of `sources`, in the same order.

    Raises:
        OutputError: The directory holds other features, or cannot be written.
    """
    directory.check_fingerprint()
    summaries = {
        source.slide_id: _summarise_header(source, header)
        for source in sources
        if (header := directory.find_cached_header(source))
    }
    jobs = [
        _ExtractionJob(source.slide_id, source, directory)
        for source in sources
        if source.slide_id not in summaries
    ]
    if jobs:
        extractor = directory.extractor
        allocations = allocate_slide_workers(
            executor.devices if extractor.precision == "float" else ["cpu"],
            len(jobs),
            large_network=extractor.has_large_encoder,
        )
        title = f"Extracting {len(jobs):,} of {len(sources):,} slides"
        summaries |= {result.slide_id: result for result in executor.run(title, jobs, allocations)}
    rows: dict[str, Any] = read_slide_rows(directory.path)
    rows |= {slide_id: summary.to_row() for slide_id, summary in summaries.items()}
    write_csv(directory.path / SLIDES_FILE_NAME, SLIDE_COLUMNS, map(rows.__getitem__, sorted(rows)))
    return [summaries[source.slide_id] for source in sources]


def _summarise_header(source: SlideSource, header: FeatureHeader) -> SlideSummary:
    quality = add_source_warnings(header.record.quality, source)
    return SlideSummary.from_quality(source.slide_id, header.record.mpp, header.tile_count, quality)


@dataclass(frozen=True)
class _ExtractionJob(SlideSummaryJob):
    source: SlideSource
    directory: FeatureDirectory

    def process_slide(
        self, resources: WorkerResources, report_progress: ProgressCallback
    ) -> SlideSummary:
        header = self.directory.extract(self.source, resources, report_progress)
        return _summarise_header(self.source, header)

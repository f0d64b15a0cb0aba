"""`inspect`: check each slide's scale, tissue and quality without extracting features."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from gleason.cohort.labels import match_slides, read_labels, resolve_columns
from gleason.cohort.sources import (
    Paths,
    add_source_warnings,
    apply_mpp_overrides,
    find_sources,
    resolve_paths,
)
from gleason.configuration import validate_options
from gleason.extraction_config import ExtractionConfig
from gleason.files import claim_output_directory, write_bytes, write_csv
from gleason.jpeg import encode_jpeg
from gleason.options import InspectOptions
from gleason.path_types import StrPath
from gleason.reports.pages.inspection import draw_overlay, write_contact_sheet
from gleason.results import SLIDE_COLUMNS, SlideSummary
from gleason.runtime.executor import JobExecutor
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.resources import WorkerResources, allocate_slide_workers
from gleason.runtime.slide_job import SlideSummaryJob
from gleason.slides.discovery import SlideSource
from gleason.slides.opening import open_slide
from gleason.slides.segmentation.tissue import find_tissue
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles
from gleason.slides.tiling.scan import probe_quality

logger = logging.getLogger(__name__)


def inspect(
    slides: Paths, *, out: StrPath, **options: Unpack[InspectOptions]
) -> list[SlideSummary]:
    """Check each slide's scale, tissue and quality.

    Writes `slides.csv`, `overlays/<slide_id>.jpg`, and `report.html`, a contact sheet with failed
    and flagged slides first. They replace an earlier inspection in `out`, unless every slide fails.

    Args:
        slides: Slide files, or directories to search.
        out: Output directory.
        **options: The options of `gleason inspect`, such as `labels`, `slide_mpp` and `regions`.

    Returns:
        One summary per slide, sorted by id. A slide that cannot be read has the status `failed`.

    Raises:
        SettingsError: If an option is invalid.
        SlideError: If a path does not exist, no slide is found or two slides have one id.
        OutputError: If an output would replace an input, another verb's output or a file that
            gleason did not write.
    """
    paths = resolve_paths(slides)
    options, output_directory = validate_options(InspectOptions, options), Path(out).absolute()
    config = ExtractionConfig.from_options(options)
    tiling = TilingConfig(*config.resolve_tile_geometry())
    sources, notes = find_sources(paths, config), []
    if "labels" in options:
        table = read_labels(options["labels"], resolve_columns(options))
        matching = match_slides(table, (source.slide_id for source in sources))
        mpp_by_slide = {label.slide_id: label.mpp for label in matching.labels}
        sources, notes = apply_mpp_overrides(sources, mpp_by_slide), table.notes + matching.notes
    for note in notes:
        logger.warning(note)
    jobs = [
        _InspectionJob(
            slide_id=source.slide_id,
            source=source,
            tiling=tiling,
            overlay_path=output_directory / "overlays" / f"{source.slide_id}.jpg",
        )
        for source in sources
    ]
    inputs = [*paths, options.get("labels"), config.regions]
    with claim_output_directory(output_directory, "inspect", inputs=inputs):
        executor = JobExecutor("cpu", config.cluster)
        allocations = allocate_slide_workers(["cpu"], len(jobs))
        summaries = executor.run("Inspecting slides", jobs, allocations)
        _write_results(output_directory, jobs, summaries, notes)
    return summaries


@dataclass(frozen=True)
class _InspectionJob(SlideSummaryJob):
    source: SlideSource
    tiling: TilingConfig
    overlay_path: Path

    def process_slide(
        self, resources: WorkerResources, report_progress: ProgressCallback
    ) -> SlideSummary:
        with open_slide(self.source) as slide:
            tissue = find_tissue(slide, self.source.region)
            plan = plan_tiles(slide, tissue, self.tiling)
            quality = probe_quality(slide, tissue, plan, resources.threads)
        write_bytes(self.overlay_path, encode_jpeg(draw_overlay(tissue, plan)))
        quality = add_source_warnings(quality, self.source)
        return SlideSummary.from_quality(self.slide_id, slide.mpp, len(plan), quality)


def _write_results(
    output_directory: Path,
    jobs: list[_InspectionJob],
    summaries: list[SlideSummary],
    notes: list[str],
) -> None:
    table_path = output_directory / "slides.csv"
    failed_ids = {summary.slide_id for summary in summaries if summary.status == "failed"}
    if len(failed_ids) == len(summaries) and table_path.exists():
        logger.warning("Every slide failed, so the earlier results in %s are kept.", table_path)
        return
    overlay_paths = {job.slide_id: job.overlay_path for job in jobs}
    for slide_id in failed_ids:
        overlay_paths.pop(slide_id).unlink(missing_ok=True)
    write_contact_sheet(output_directory / "report.html", summaries, overlay_paths, notes)
    write_csv(table_path, SLIDE_COLUMNS, (summary.to_row() for summary in summaries))

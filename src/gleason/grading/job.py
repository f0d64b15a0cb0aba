"""The job that grades one slide or feature file, and stages its report."""

from dataclasses import dataclass, replace
from pathlib import Path

from gleason.extraction_config import PrecisionOption
from gleason.features.compatibility import check_feature_compatibility
from gleason.features.extraction import FeatureDirectory
from gleason.features.io.loading import read_tiles
from gleason.features.io.store import read_overview
from gleason.features.tileset import TileSet
from gleason.grading.merging import GradingOutcome
from gleason.grading.record import SlideInput
from gleason.reports.figures.tissue import SlideView
from gleason.reports.pages.slide import write_slide_report
from gleason.results import ModelCard, SlideGrade, SlideSummary, TileMaps
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.resources import WorkerResources
from gleason.runtime.slide_job import SlideJob
from gleason.slides.discovery import SlideSource


@dataclass(frozen=True, kw_only=True)
class GradingContext:
    """What the jobs of one run share.

    Attributes:
        model_path: The model file.
        model_checksum: Its checksum, which keys a worker's loaded model.
        card: Its description, with the specimen type to apply.
        precision: The value of `--precision`, which admits features of that precision class.
        staging_directory: Where reports are written until the run is committed.
        feature_directory: The cache of the slides' features. None if no input is a slide.
    """

    model_path: Path
    model_checksum: str
    card: ModelCard
    precision: PrecisionOption
    staging_directory: Path
    feature_directory: FeatureDirectory | None


@dataclass(frozen=True, kw_only=True)
class GradingJob(SlideJob[GradingOutcome]):
    """Grades the features in `feature_path`, after extracting them if there is a `source`.

    `input` is None if the input's files could not be read when the job was planned.
    """

    context: GradingContext
    feature_path: Path
    source: SlideSource | None
    input: SlideInput | None

    def process_slide(
        self, resources: WorkerResources, report_progress: ProgressCallback
    ) -> GradingOutcome:
        directory, mpp = self.context.feature_directory, self.input.mpp if self.input else None
        if self.source and directory:
            tiles = directory.load_tiles(self.source, resources, report_progress)
        else:
            tiles = read_tiles(self.feature_path, mpp)
        origin = tiles.record.origin if tiles.record else None
        slide_input = SlideInput(
            content=tiles.get_content_digest(self.feature_path),
            mpp=origin.slide_mpp if origin else mpp,
            region=origin.region if origin else None,
            cache_key=self.input.cache_key if self.input else "",
        )
        grade, maps = self._predict_grade(tiles, slide_input.content, resources)
        self._stage_report(grade, maps, self._build_view(tiles))
        return GradingOutcome(grade, slide_input)

    def build_failure(self, summary: SlideSummary) -> GradingOutcome:
        grade = SlideGrade(self.slide_id, summary.status, summary.message)
        self._stage_report(grade, None, SlideView(None, 1, None, (), self.source))
        # A feature file that cannot be used says nothing about its slide's content.
        return GradingOutcome(grade, self.input if self.source else None)

    def _predict_grade(
        self, tiles: TileSet, content_digest: str, resources: WorkerResources
    ) -> tuple[SlideGrade, TileMaps | None]:
        if not len(tiles.values):
            return SlideGrade.create_no_tissue(self.slide_id, tiles.quality), None
        from gleason.inference.ensemble import load_ensemble

        context = self.context
        ensemble = load_ensemble(
            context.model_path, context.model_checksum, context.card.specimen, resources
        )
        check_feature_compatibility(
            tiles,
            ensemble.info.fingerprint,
            ensemble.info.blueprint.width,
            subject=self.feature_path.name,
            precision=context.precision,
        )
        grade, maps = ensemble.grade(self.slide_id, tiles, content_digest)
        return grade, maps and replace(maps, unassessed_regions=tiles.unassessed_regions)

    def _build_view(self, tiles: TileSet) -> SlideView | None:
        if record := tiles.record:
            overview, scenes = read_overview(self.feature_path), record.get_scenes()
            return SlideView(overview, record.overview_scale, record.mpp, scenes, self.source)
        if tiles.layout and tiles.layout.in_microns:
            return SlideView(None, 1, tiles.layout_mpp, (), None)
        return None

    def _stage_report(
        self, grade: SlideGrade, maps: TileMaps | None, view: SlideView | None
    ) -> None:
        write_slide_report(self.context.staging_directory, grade, self.context.card, maps, view)

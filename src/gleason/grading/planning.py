"""The job for each input of a batch, and the stored results that make a job unnecessary."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gleason.cohort.labels import SlideMetadata
from gleason.errors import SlideError
from gleason.features.extraction import compute_provenance
from gleason.files import (
    compute_file_digest,
    compute_value_digest,
)
from gleason.grading.job import GradingContext, GradingJob
from gleason.grading.merging import (
    get_remembered_mpp,
)
from gleason.grading.record import ResultsRecord, SlideInput
from gleason.reports import paths
from gleason.results import SlideGrade
from gleason.slides.discovery import SlideSource
from gleason.version import __version__


@dataclass(frozen=True)
class JobPlanner:
    """Resolves each input's scale, and computes the key by which its result is reused."""

    context: GradingContext
    record: ResultsRecord
    metadata: Mapping[str, SlideMetadata]
    slide_mpp: float | None

    def plan_feature_job(self, slide_id: str, path: Path) -> GradingJob:
        slide_input = None
        with suppress(OSError):  # The job reports it.
            content = compute_file_digest([path])
            mpp = self._resolve_mpp(slide_id, content)
            key = self._compute_cache_key(content, path.stat().st_mtime_ns, mpp)
            slide_input = SlideInput(content=content, mpp=mpp, cache_key=key)
        return GradingJob(
            slide_id, context=self.context, feature_path=path, source=None, input=slide_input
        )

    def plan_slide_job(self, source: SlideSource) -> GradingJob:
        directory, slide_input = self.context.feature_directory, None
        assert directory
        with suppress(SlideError):  # The job reports it.
            origin = compute_provenance(source)
            source = replace(source, mpp=self._resolve_mpp(source.slide_id, origin.content))
            provenance = origin.model_dump(exclude={"slide_mpp"})
            key = self._compute_cache_key(provenance, source, directory.fingerprint.digest)
            slide_input = SlideInput(
                content=origin.content, mpp=source.mpp, region=origin.region, cache_key=key
            )
        return GradingJob(
            source.slide_id,
            context=self.context,
            feature_path=directory.get_feature_path(source),
            source=source,
            input=slide_input,
        )

    def _resolve_mpp(self, slide_id: str, content: str) -> float | None:
        """Precedence: this run's table, its `--slide-mpp`, then an earlier run's value."""
        table_mpp = self.metadata[slide_id].mpp if slide_id in self.metadata else None
        return table_mpp or self.slide_mpp or get_remembered_mpp(self.record, slide_id, content)

    def _compute_cache_key(self, *parts: object) -> str:
        context = self.context
        settings = (__version__, context.model_checksum, context.card.specimen, context.precision)
        return compute_value_digest(repr((settings, parts)))


def find_reusable_grades(
    jobs: Sequence[GradingJob], record: ResultsRecord, directory: Path
) -> dict[str, SlideGrade]:
    """Return the stored results that `jobs` would reproduce. Failures are always retried."""
    grades, reusable = record.index_grades(), {}
    for job in jobs:
        grade, stored = grades.get(job.slide_id), record.inputs.get(job.slide_id)
        slide_directory = directory / paths.get_slide_directory(job.slide_id)
        if (
            grade
            and grade.status != "failed"
            and stored
            and job.input
            and stored.cache_key == job.input.cache_key
            and all((slide_directory / name).exists() for name in (paths.REPORT, paths.VIEWER_DATA))
        ):
            reusable[job.slide_id] = grade
    return reusable

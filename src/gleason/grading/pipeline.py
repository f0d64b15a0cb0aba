"""Grading a batch of inputs into a results directory."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from safetensors import safe_open

from gleason.cohort.labels import ColumnConfig, SlideMetadata, read_slide_metadata
from gleason.cohort.sources import Paths, find_sources, resolve_paths
from gleason.errors import OutputError, SlideError
from gleason.extraction_config import ExtractionConfig
from gleason.features.extraction import STALE_SUFFIX, FeatureDirectory
from gleason.features.extractor import build_model_extractor
from gleason.features.io.loading import find_feature_files
from gleason.files import (
    claim_output_directory,
    resolve_file,
)
from gleason.formatting import format_count, format_truncated_list
from gleason.grades import Specimen
from gleason.grading.batch_shift import mark_shifted
from gleason.grading.corrections import read_reader_grades
from gleason.grading.job import GradingContext, GradingJob
from gleason.grading.merging import (
    GradingOutcome,
    merge_outcomes,
    select_model,
    should_keep_previous,
)
from gleason.grading.planning import JobPlanner, find_reusable_grades
from gleason.grading.publishing import commit_update, open_staging_directory
from gleason.grading.record import ResultsRecord, read_record
from gleason.ids import parse_slide_id
from gleason.models.serialisation import MODEL_FILE_NAME, read_model_info
from gleason.path_types import StrPath
from gleason.provenance import build_provenance
from gleason.reports import paths
from gleason.reports.exports.viewer_data import read_viewer_data
from gleason.reports.pages.wording import BATCH_SHIFT_WARNING, get_model_caveats
from gleason.results import SlideGrade
from gleason.runtime.executor import JobExecutor, create_executor
from gleason.runtime.resources import allocate_slide_workers
from gleason.slides.discovery import SlideSource

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class GradingConfig:
    """The options of `grade`.

    Attributes:
        extraction: How slides are read and encoded.
        table: A table of the slides' cases and scales.
        columns: The user's names for its columns.
        specimen: The scoring rules. None selects the directory's, and otherwise the model's.
        overwrite: Whether to grade unchanged inputs again, and to discard the results of another
            model or specimen type.
    """

    extraction: ExtractionConfig = field(default_factory=ExtractionConfig)
    table: StrPath | None = None
    columns: ColumnConfig = field(default_factory=ColumnConfig)
    specimen: Specimen | None = None
    overwrite: bool = False


class _AllInputsFailedError(Exception):
    """Makes the enclosing context managers restore the output directory."""

    def __init__(self, grades: list[SlideGrade]) -> None:
        self.grades = grades


def grade_inputs(
    inputs: Paths, model: StrPath, output_directory: StrPath, config: GradingConfig
) -> list[SlideGrade]:
    """Grade slides and feature files, and merge the results into `output_directory`.

    Args:
        inputs: Slides, feature files, or directories of them.
        model: A model file, or the directory of a training run.
        output_directory: The results directory, which may hold earlier batches.
        config: The options.

    Returns:
        One result per input, sorted by slide id. If all of them failed, nothing was written.

    Raises:
        GleasonError: The run cannot proceed. No result has changed.
    """
    input_paths, grader = resolve_paths(inputs), BatchGrader(model, output_directory, config)
    sources, feature_files = grader.find_inputs(input_paths)
    if not sources and not feature_files:
        names = ", ".join(map(str, input_paths))
        raise SlideError(f"{names}: no slides or feature files were found.")
    return grader.grade_batch(sources, feature_files, input_paths=input_paths)


class BatchGrader:
    """Grades batches with one model into one results directory.

    Attributes:
        config: The options.
        record: The directory's record after the last batch.

    Raises:
        GleasonError: The model or an option cannot be used.
    """

    def __init__(self, model: StrPath, output_directory: StrPath, config: GradingConfig) -> None:
        self.config, self.record = config, ResultsRecord()
        self._directory = Path(output_directory).absolute()
        self._model_path = resolve_file(model, MODEL_FILE_NAME).absolute()
        self._info = read_model_info(self._model_path)
        self._executor = create_executor(config.extraction)
        with safe_open(self._model_path, "numpy") as model_file:
            self._checksum: str = model_file.metadata().get("sha256", "")
        self._logged_warnings: set[str] = set()

    @cached_property
    def _feature_directory(self) -> FeatureDirectory:
        fingerprint = self._info.fingerprint
        extractor = build_model_extractor(self.config.extraction, self._executor, fingerprint)
        cache_path = self._directory / paths.FEATURES / extractor.fingerprint.digest
        return FeatureDirectory(cache_path, extractor)

    def find_inputs(self, input_paths: Sequence[Path]) -> tuple[list[SlideSource], dict[str, Path]]:
        """Return the slides in `input_paths`, and the feature files of other slides by id."""
        sources = find_sources(input_paths, self.config.extraction, required=False)
        return sources, find_feature_files(input_paths, {source.slide_id for source in sources})

    def grade_batch(
        self,
        sources: Sequence[SlideSource],
        feature_files: Mapping[str, Path],
        *,
        input_paths: Sequence[Path] = (),
        record_failures: bool = False,
    ) -> list[SlideGrade]:
        """Grade a batch, and commit it to the results directory.

        Args:
            sources: The slides.
            feature_files: The feature files, by slide id.
            input_paths: The user's inputs, which no output may replace.
            record_failures: Whether to commit a batch in which every input failed.

        Returns:
            One result per input after the batch check, sorted by slide id.

        Raises:
            GleasonError: The batch cannot be graded. No result has changed.
        """
        directory, config = self._directory, self.config
        feature_directory = self._feature_directory if sources else None
        is_large = self._info.fingerprint.is_pixels or bool(
            feature_directory and feature_directory.extractor.has_large_encoder
        )
        read_paths = [config.table, self._model_path, config.extraction.regions, *input_paths]
        try:
            with (
                claim_output_directory(directory, "grade", inputs=read_paths),
                open_staging_directory(directory) as staging_directory,
            ):
                previous = read_record(directory)
                read_reader_grades(directory / paths.CORRECTIONS, {})  # Fails early if unreadable.
                slide_ids = [*feature_files, *(source.slide_id for source in sources)]
                metadata = _read_table(config, slide_ids, previous)
                base = _drop_regrouped_slides(self._select_model(previous), sources, directory)
                context = self._build_context(base, staging_directory, feature_directory)
                planner = JobPlanner(context, base, metadata, config.extraction.slide_mpp)
                jobs = [
                    *(planner.plan_feature_job(*item) for item in feature_files.items()),
                    *map(planner.plan_slide_job, sources),
                ]
                reused = {} if config.overwrite else find_reusable_grades(jobs, base, directory)
                if reused:
                    count = format_count(len(reused), "unchanged slide")
                    logger.info("Reusing the results of %s.", count)
                outcomes = _run_jobs(
                    [job for job in jobs if job.slide_id not in reused],
                    self._executor,
                    is_large=is_large,
                    require_success=not (reused or record_failures),
                )
                accepted = _select_accepted_outcomes(base, outcomes)
                if any(outcome.grade.status != "failed" for outcome in accepted):
                    base = self._add_provenance(base, feature_directory)
                update = merge_outcomes(previous, base, accepted, metadata)
                commit_update(directory, update)
        except _AllInputsFailedError as error:
            logger.warning("No input could be graded, so %s is unchanged.", directory)
            return _sort_by_id(error.grades)
        self.record = update.record
        grades = _sort_by_id([*reused.values(), *(outcome.grade for outcome in outcomes)])
        if not self.record.is_shifted:
            return grades
        self._warn_once(BATCH_SHIFT_WARNING)
        return list(map(mark_shifted, grades))

    def _select_model(self, previous: ResultsRecord) -> ResultsRecord:
        return select_model(
            previous,
            self._info.to_card(),
            self._checksum,
            specimen=self.config.specimen,
            overwrite=self.config.overwrite,
            directory=self._directory,
        )

    def _build_context(
        self,
        record: ResultsRecord,
        staging_directory: Path,
        feature_directory: FeatureDirectory | None,
    ) -> GradingContext:
        assert record.card
        for caveat in get_model_caveats(record.card):
            self._warn_once(caveat)
        return GradingContext(
            model_path=self._model_path,
            model_checksum=self._checksum,
            card=record.card,
            precision=self.config.extraction.precision,
            staging_directory=staging_directory,
            feature_directory=feature_directory,
        )

    def _add_provenance(
        self, record: ResultsRecord, feature_directory: FeatureDirectory | None
    ) -> ResultsRecord:
        assert record.card
        config = self.config
        table = Path(config.table) if config.table else None
        fingerprint = feature_directory.fingerprint if feature_directory else self._info.fingerprint
        run = build_provenance(options=replace(config, table=table, specimen=record.specimen))
        run["features"] = fingerprint.model_dump(mode="json")
        run["model"] = {
            "method": record.card.method,
            "digest": record.card.digest,
            "sha256": self._checksum,
        }
        run = json.loads(json.dumps(run))  # The form in which it is read back.
        return replace(record, runs=[*(other for other in record.runs if other != run), run])

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning("%s", message)


def _drop_regrouped_slides(
    record: ResultsRecord, sources: Sequence[SlideSource], directory: Path
) -> ResultsRecord:
    """Remove the results of files that now belong to a slide with another id.

    The id of a DICOM series depends on the other files in its directory, and a part of a
    multi-file slide is a slide of its own until the index file has arrived.
    """
    stored_ids = record.index_grades().keys() - {source.slide_id for source in sources}
    dropped_ids = set()
    for source in sources:
        names = [source.path.parent.name, *(file.name for file in source.files)]
        for slide_id in stored_ids.intersection(map(parse_slide_id, names)):
            with suppress(OutputError):
                file = read_viewer_data(directory / paths.get_slide_directory(slide_id)).file
                if file and Path(file.path) in source.files:
                    dropped_ids.add(slide_id)
    grades = [grade for grade in record.grades if grade.slide_id not in dropped_ids]
    return replace(record, grades=grades)


def _read_table(
    config: GradingConfig, slide_ids: Sequence[str], record: ResultsRecord
) -> dict[str, SlideMetadata]:
    if config.table is None:
        return {}
    known_ids = [*slide_ids, *record.index_grades()]
    metadata = read_slide_metadata(config.table, config.columns, slide_ids=known_ids)
    if unlisted := [slide_id for slide_id in slide_ids if slide_id not in metadata]:
        names = format_truncated_list(unlisted)
        logger.warning("Slides without a row in %s: %s.", config.table, names)
    return metadata


def _run_jobs(
    jobs: Sequence[GradingJob], executor: JobExecutor, *, is_large: bool, require_success: bool
) -> list[GradingOutcome]:
    """Run `jobs`. With `require_success`, raises `_AllInputsFailedError` if they all fail."""
    if not jobs:
        return []
    cached_paths = [job.feature_path for job in jobs if job.source and job.feature_path.exists()]
    allocations = allocate_slide_workers(executor.devices, len(jobs), large_network=is_large)
    outcomes = executor.run(f"Grading {format_count(len(jobs), 'slide')}", jobs, allocations)
    if not require_success or any(outcome.grade.status != "failed" for outcome in outcomes):
        return outcomes
    for path in cached_paths:  # The stored results stay, and so do the features behind them.
        with suppress(FileNotFoundError):
            if not path.exists():
                path.with_name(path.name + STALE_SUFFIX).replace(path)
    raise _AllInputsFailedError([outcome.grade for outcome in outcomes])


def _select_accepted_outcomes(
    record: ResultsRecord, outcomes: Sequence[GradingOutcome]
) -> list[GradingOutcome]:
    """Return `outcomes` without the failures that must not replace a stored result."""
    stored, accepted, kept_ids = record.index_grades(), [], []
    for outcome in outcomes:
        if should_keep_previous(record, stored.get(outcome.grade.slide_id), outcome):
            kept_ids.append(outcome.grade.slide_id)
        else:
            accepted.append(outcome)
    if kept_ids:
        logger.warning(
            "Keeping the earlier results of %s that failed in this run: %s.",
            format_count(len(kept_ids), "slide"),
            format_truncated_list(kept_ids),
        )
    return accepted


def _sort_by_id(grades: Sequence[SlideGrade]) -> list[SlideGrade]:
    return sorted(grades, key=lambda grade: grade.slide_id)

"""A label table joined to its slides or feature files: the data of `train` and `compare`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gleason.cohort.labels import Label, LabelTable, match_slides, read_labels
from gleason.cohort.sources import apply_mpp_overrides, find_sources
from gleason.cohort.splits.builder import Splits, build_splits
from gleason.cohort.splits.folds import Fold
from gleason.cohort.splits.groups import resolve_group
from gleason.cohort.tables.table import TableSource
from gleason.errors import FeatureError, SettingsError, TableError
from gleason.experiment.config import ExperimentConfig
from gleason.experiment.method_config import MethodConfig
from gleason.features.compatibility import check_feature_compatibility
from gleason.features.declaration import resolve_model_fingerprint
from gleason.features.encoders.names import PIXELS
from gleason.features.extraction import FeatureDirectory
from gleason.features.extractor import build_extractor
from gleason.features.fingerprint import STAIN_NORMALISATION
from gleason.features.io.loading import find_feature_files
from gleason.features.pipeline import extract_missing_slides
from gleason.formatting import format_truncated_list
from gleason.models.recipe import Recipe
from gleason.results import SlideGrade
from gleason.runtime.executor import create_executor
from gleason.slides.annotations.masks import find_masks
from gleason.training.cross_validation import is_holdout_design
from gleason.training.manifest import DatasetManifest, build_manifest

logger = logging.getLogger(__name__)

CALIBRATION_FRACTION = 0.2


class ExperimentData:
    """The labels, slides and masks of an experiment.

    The constructor reads no slide and writes nothing, so an invalid table is reported at once.

    Args:
        labels: The label table.
        output_directory: The experiment's absolute output directory.
        config: The resolved options.

    Raises:
        TableError: The table is invalid, or matches no slide.
        FeatureError: `config.features` hold no feature file.
        SettingsError: No mask belongs to a labelled slide.
    """

    def __init__(
        self, labels: "TableSource | LabelTable", output_directory: Path, config: ExperimentConfig
    ) -> None:
        self.config, self.output_directory = config, output_directory
        self.executor = create_executor(config.extraction)
        self.checkpoint_directory = output_directory / "checkpoints"
        self.cache_directory = self.checkpoint_directory / "memory"
        group_column, self._groups = resolve_group(config.group)
        columns = replace(config.columns, group=group_column)
        table = labels if isinstance(labels, LabelTable) else read_labels(labels, columns)
        if config.slides:
            self._sources = {s.slide_id: s for s in find_sources(config.slides, config.extraction)}
            match = match_slides(table, self._sources)
        else:
            self._feature_paths = self._find_feature_files()
            match = match_slides(table, self._feature_paths, "feature file")
        self.labels, self.left_out = match.labels, match.left_out
        self.notes = table.notes + match.notes
        self._mask_paths = find_masks(config.masks) if config.masks else {}
        if config.masks and not any(label.slide_id in self._mask_paths for label in self.labels):
            raise SettingsError(f"--masks {config.masks}: no mask is named for a labelled slide.")
        self._manifests: dict[str | None, DatasetManifest] = {}
        for note in self.notes:
            logger.warning(note)

    def _find_feature_files(self) -> dict[str, Path]:
        for directory in filter(Path.is_dir, self.config.features):
            if not find_feature_files([directory]):
                raise FeatureError(
                    f"--features {directory}: no feature file was found. For slides, use --slides."
                )
        if self.config.extraction.regions:
            logger.warning("--regions has no effect on features that are already extracted.")
        return find_feature_files(self.config.features)

    def load_manifest(self, method: MethodConfig) -> DatasetManifest:
        """Return the cohort in the form that `method` reads, extracting it if necessary.

        Raises:
            FeatureError: No slide is usable, or the features do not suit `method`.
        """
        extraction, parent = self.config.extraction, method.parent
        if self.config.slides:
            manifest = self._extract_slides(method)
        else:
            if None not in self._manifests:
                self._manifests[None] = self._build_manifest(self.labels, self._feature_paths)
            manifest = self._manifests[None]
            declared = resolve_model_fingerprint(
                manifest, extraction, parent.info.fingerprint if parent else None
            )
            manifest = replace(manifest, fingerprint=declared)
        fingerprint = manifest.fingerprint
        if fingerprint.is_pixels != method.method.pixels:
            raise FeatureError(
                f"Method {method.name!r} cannot train on {fingerprint}. Use --slides."
            )
        if parent:
            expected, expected_dim = parent.info.fingerprint, parent.info.blueprint.width
        else:
            requested = {
                "tile_mpp": extraction.tile_mpp,
                "tile_size": extraction.tile_size or method.method.tile_size,
            }
            checkable = {
                name: value
                for name, value in requested.items()
                if value and getattr(fingerprint, name) and not fingerprint.declaration
            }
            expected, expected_dim = fingerprint.model_copy(update=checkable), manifest.feature_dim
        if not fingerprint.is_pixels:
            _check_augmented_copies(manifest, is_required=extraction.augmentation == "on")
        if extraction.stain_normalisation != "auto" and not fingerprint.is_pixels:
            stain_method = STAIN_NORMALISATION if extraction.stain_normalisation == "on" else None
            check_feature_compatibility(
                manifest,
                fingerprint.model_copy(update={"stain_normalisation": stain_method}),
                manifest.feature_dim,
                subject=f"--stain-normalisation {extraction.stain_normalisation}",
            )
        check_feature_compatibility(
            manifest,
            expected,
            expected_dim,
            subject=f"Method {method.name!r}",
            precision=extraction.precision,
        )
        return manifest

    def _extract_slides(self, method: MethodConfig) -> DatasetManifest:
        config = self.config.extraction
        config = replace(config, encoder=PIXELS) if method.method.pixels else config
        extractor = build_extractor(config, self.executor, method.get_reference_fingerprint())
        if config.augmentation == "auto":
            extractor = replace(extractor, augments=extractor.normalises_stain)
        digest = extractor.fingerprint.digest
        if digest not in self._manifests:
            directory = FeatureDirectory(self.output_directory / "features" / digest, extractor)
            mpps = {label.slide_id: label.mpp for label in self.labels}
            sources = apply_mpp_overrides((self._sources[slide_id] for slide_id in mpps), mpps)
            failures = {
                summary.slide_id: SlideGrade(summary.slide_id, summary.status, summary.message)
                for summary in extract_missing_slides(directory, sources, self.executor)
                if summary.status != "ok"
            }
            if len(failures) == len(sources):
                first = failures[sources[0].slide_id]
                raise FeatureError(f"No slide is usable. {first.slide_id}: {first.message}")
            manifest = self._build_manifest(
                [label for label in self.labels if label.slide_id not in failures],
                {source.slide_id: directory.get_feature_path(source) for source in sources},
            )
            unusable = [*failures.values(), *manifest.unusable]
            self._manifests[digest] = replace(manifest, unusable=unusable)
        return self._manifests[digest]

    def _build_manifest(
        self, labels: Sequence[Label], feature_paths: Mapping[str, Path]
    ) -> DatasetManifest:
        return build_manifest(
            labels,
            feature_paths,
            mask_paths=self._mask_paths,
            cache_directory=self.cache_directory,
            slide_mpp=self.config.extraction.slide_mpp,
            use_augmented_copies=self.config.extraction.augmentation != "off",
        )

    def build_splits(
        self, manifests: Sequence[DatasetManifest], default_fold_count: int, recipe: Recipe
    ) -> Splits:
        """Split the slides that are usable in any of `manifests`.

        The test partitions do not depend on `recipe`, so several methods can share them.

        Args:
            manifests: The cohort as each method of the experiment reads it.
            default_fold_count: The fold count if the options do not give one.
            recipe: Gives the validation fraction.

        Raises:
            TableError: The cohort is too small, or supplied folds leak.
            SettingsError: The split options contradict each other.
        """
        labels = [x for x in self.labels if any(x.slide_id in m.entries for m in manifests)]
        duplicates = [*self._groups, *(copies for m in manifests for copies in m.duplicates)]
        for fraction in (recipe.validation_share, CALIBRATION_FRACTION):
            config = replace(
                self.config.split,
                default_fold_count=default_fold_count,
                validation_fraction=fraction,
            )
            splits = build_splits(labels, config, duplicates=duplicates)
            if not is_holdout_design(splits.folds) or all(f.validation for f in splits.folds):
                return splits
        raise TableError("The split leaves no validation slide to calibrate on. Add patients.")


def restrict_splits(splits: Splits, manifest: DatasetManifest) -> Splits:
    """Return `splits` without the slides that `manifest` lacks, which another method could read."""
    folds = [
        Fold.from_partitions({s: p for s, p in fold.partitions.items() if s in manifest.entries})
        for fold in splits.folds
    ]
    return replace(splits, folds=folds)


def _check_augmented_copies(manifest: DatasetManifest, *, is_required: bool) -> None:
    """Report slides without an augmented copy, if other slides have one or `is_required`."""
    entries = manifest.entries
    missing = [slide_id for slide_id, entry in entries.items() if not entry.has_augmented_copy]
    problem = (
        (
            f"{len(missing):,} of {len(entries):,} feature files have no augmented copy "
            f"({format_truncated_list(missing)}). Extract those slides with --augmentation on."
        )
        if missing
        else ""
    )
    if missing and is_required:
        raise FeatureError(f"--augmentation on: {problem}")
    if 0 < len(missing) < len(entries):
        logger.warning("Training without augmentation: %s", problem)

"""One method on one experiment's data: its identity, its fold jobs and its notes."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gleason.cohort.splits.builder import Splits
from gleason.experiment.data import ExperimentData
from gleason.experiment.method_config import MethodConfig
from gleason.features.encoders.names import strip_directory
from gleason.files import compute_value_digest
from gleason.models.serialisation import ModelSpec
from gleason.options import DEFAULT_SENSITIVITY
from gleason.provenance import build_provenance
from gleason.training.cross_validation import is_holdout_design
from gleason.training.fold_job import FoldJob
from gleason.training.manifest import DatasetManifest

BAG_CACHE_BYTES = 1 << 30


@dataclass(frozen=True, kw_only=True)
class Run:
    """The inputs of one method's cross-validation, whose results go to `output_directory`."""

    data: ExperimentData
    method: MethodConfig
    manifest: DatasetManifest
    splits: Splits
    output_directory: Path

    @cached_property
    def digest(self) -> str:
        """Identifies everything that determines the model. Stored models hold this value."""
        config, parent = self.data.config, self.method.parent
        declaration = self.manifest.fingerprint.declaration
        # These count only when they are set, so that the digests of stored runs remain valid.
        optional = {
            "sensitivity": config.training.sensitivity - DEFAULT_SENSITIVITY,
            "declaration": declaration and declaration.model_dump(),
            "calibrated_on_validation": is_holdout_design(self.splits.folds),
            "inherits_grades": bool(parent),
        }
        return compute_value_digest(
            [
                self.spec.model_dump(),
                self.method.recipe.model_dump(),
                [config.split.seed, config.training.coverage, parent and parent.info.run],
                [asdict(fold) for fold in self.splits.folds],
                [
                    (entry.label.to_digest_record(), entry.digest, entry.mask and entry.mask.digest)
                    for entry in self.manifest.entries.values()
                ],
                *(item for item in optional.items() if item[1]),
            ]
        )

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec(
            method=self.method.name,
            settings=self.method.settings,
            width=self.manifest.feature_dim,
            specimen=self.method.specimen,
        )

    @property
    def checkpoint_directory(self) -> Path:
        return self.data.checkpoint_directory / self.digest

    @property
    def is_synthetic(self) -> bool:
        parent = self.method.parent
        return self.data.config.synthetic or bool(parent and parent.info.synthetic)

    @cached_property
    def jobs(self) -> list[FoldJob]:
        parent, entries = self.method.parent, self.manifest.entries
        return [
            FoldJob(
                index=index,
                spec=self.spec,
                recipe=self.method.recipe,
                seed=self.data.config.split.seed,
                training=[entries[slide_id] for slide_id in fold.train],
                validation=[entries[slide_id] for slide_id in fold.validation],
                test=[entries[slide_id] for slide_id in fold.test],
                checkpoint_directory=self.checkpoint_directory,
                cache_bytes=BAG_CACHE_BYTES,
                initial_weights=parent and (parent.path, f"fold{index % parent.info.folds}"),
            )
            for index, fold in enumerate(self.splits.folds)
        ]

    @property
    def parent_slide_digests(self) -> set[str]:
        """The digests of the slides that trained or calibrated the parent model."""
        return set(self.method.parent.info.training_slides if self.method.parent else ())

    @property
    def leakage_warnings(self) -> list[str]:
        """The reasons why the out-of-fold metrics may be optimistic."""
        warnings, entries = [], self.manifest.entries
        if seen := self.parent_slide_digests.intersection(self.manifest.content_digests.values()):
            warnings.append(
                f"Data leakage: the --init model was trained on {len(seen):,} of "
                f"{len(entries):,} slides, so the metrics are optimistic."
            )
        if missing := sum(entry.label.patient is None for entry in entries.values()):
            warnings.append(
                f"Possible data leakage: {missing:,} of {len(entries):,} slides have no patient, "
                "so one patient's slides may be in several folds. Use --patient-column."
            )
        return warnings

    @property
    def notes(self) -> list[str]:
        """The notes for the report and metrics.json. They may name slides, unlike the model."""
        notes = [
            *self.data.notes,
            self.splits.description,
            *self.splits.notes,
            f"Trained on {self.manifest.fingerprint}.",
        ]
        if count := len(self.manifest.duplicates):
            notes.append(f"Sets of near-identical slides, each kept in one fold: {count:,}.")
        return notes + self.leakage_warnings

    def build_provenance(self) -> dict[str, Any]:
        """Return the provenance record of this run, which holds no slide id and no path."""
        config, encoder = self.data.config, self.manifest.fingerprint.encoder
        options = {
            "method": self.method.name,
            "network": self.method.settings,
            "recipe": self.method.recipe.model_dump(mode="json"),
            "specimen": self.method.specimen,
            "folds": len(self.splits.folds),
            "leave_centre_out": config.split.leave_centre_out,
            "coverage": config.training.coverage,
            "sensitivity": config.training.sensitivity,
            "init": self.method.parent and self.method.parent.info.run,
            "masks": sum(entry.mask is not None for entry in self.manifest.entries.values()),
            "encoder": encoder and strip_directory(encoder),
            "precision": self.manifest.fingerprint.precision,
            "tile_mpp": self.manifest.fingerprint.tile_mpp,
            "tile_size": self.manifest.fingerprint.tile_size,
            "slide_mpp": config.extraction.slide_mpp,
            "device": config.extraction.device,
        }
        labels = ((label.slide_id, label.grade) for label in self.data.labels)
        return build_provenance(options=options, seed=config.split.seed, labels=labels)

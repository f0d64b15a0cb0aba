"""The options of `train` and `compare`, resolved into typed configurations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from gleason.cohort.labels import ColumnConfig, resolve_columns
from gleason.cohort.sources import resolve_paths
from gleason.cohort.splits.builder import SplitConfig
from gleason.errors import SettingsError
from gleason.evaluation.config import EvaluationConfig
from gleason.extraction_config import ExtractionConfig
from gleason.files import resolve_file
from gleason.grades import Specimen
from gleason.models.serialisation import MODEL_FILE_NAME
from gleason.options import DEFAULT_COVERAGE, DEFAULT_SENSITIVITY, ExperimentOptions
from gleason.path_types import StrPath


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The options that apply to each method of an experiment. `gleason.options` describes them.

    `epochs` and `specimen` are None where the method or the parent model decides.

    Raises:
        SettingsError: `coverage` or `sensitivity` is not in (0, 1).
    """

    epochs: int | None = None
    network: Mapping[str, object] = field(default_factory=dict)
    recipe: Mapping[str, object] = field(default_factory=dict)
    specimen: Specimen | None = None
    init: Path | None = None
    coverage: float = DEFAULT_COVERAGE
    sensitivity: float = DEFAULT_SENSITIVITY
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name, value in (("coverage", self.coverage), ("sensitivity", self.sensitivity)):
            if not 0 < value < 1:
                raise SettingsError(f"--{name} must be in (0, 1); got {value}.")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the configuration from validated `options`, ignoring unrelated keys."""
        values = {item.name: options[item.name] for item in fields(cls) if item.name in options}
        if "init" in values:
            values["init"] = resolve_file(values["init"], MODEL_FILE_NAME).absolute()
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig:
    """All options of an experiment. Exactly one of `slides` and `features` is non-empty.

    `synthetic` marks the demo's cohort, so that its model says so beside every result.
    """

    slides: tuple[Path, ...]
    features: tuple[Path, ...]
    masks: Path | None
    group: str | None
    columns: ColumnConfig
    extraction: ExtractionConfig
    split: SplitConfig
    training: TrainingConfig
    evaluation: EvaluationConfig
    synthetic: bool = False

    @property
    def input_paths(self) -> list[StrPath | None]:
        """The paths that the experiment reads, besides the label table."""
        optional = [self.masks, self.group, self.split.splits_file, self.training.init]
        return [*self.slides, *self.features, *optional]

    @classmethod
    def from_options(cls, options: ExperimentOptions, *, synthetic: bool = False) -> Self:
        """Build the configuration from validated `options`.

        Raises:
            SettingsError: `options` has both `slides` and `features`, or neither.
        """
        slides, features = options.get("slides", ()), options.get("features", ())
        if bool(slides) == bool(features):
            raise SettingsError("Exactly one of --slides and --features is required.")
        return cls(
            slides=tuple(resolve_paths(slides)),
            features=tuple(resolve_paths(features)),
            masks=Path(options["masks"]).absolute() if "masks" in options else None,
            group=options.get("group"),
            columns=resolve_columns(options),
            extraction=ExtractionConfig.from_options(options),
            split=SplitConfig.from_options(options),
            training=TrainingConfig.from_options(options),
            evaluation=EvaluationConfig.from_options(options),
            synthetic=synthetic,
        )

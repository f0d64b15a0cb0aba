"""A method with the user's overrides of its settings and recipe."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from gleason.configuration import translate_validation_errors
from gleason.errors import SettingsError
from gleason.experiment.config import TrainingConfig
from gleason.features.encoders.names import PIXELS
from gleason.features.fingerprint import Fingerprint
from gleason.grades import Specimen
from gleason.models.recipe import Recipe
from gleason.models.registry import Method, find_method
from gleason.models.serialisation import ModelInfo, read_model_info
from gleason.options import DEFAULT_METHOD, DEFAULT_SPECIMEN


class ParentModel(NamedTuple):
    """The model that `--init` names."""

    path: Path
    info: ModelInfo


@dataclass(frozen=True, kw_only=True)
class MethodConfig:
    """One method, ready to train. A `parent` supplies its method, settings and fingerprint."""

    name: str
    method: Method
    settings: dict[str, Any]
    recipe: Recipe
    specimen: Specimen
    parent: ParentModel | None

    @classmethod
    def resolve(cls, name: str | None, config: TrainingConfig) -> Self:
        """Resolve a method. Precedence: `config`, then the parent model, then the registry.

        Args:
            name: The method's name, or None for the parent's method or the default.
            config: The user's overrides.

        Raises:
            SettingsError: The method is unknown or is not the parent's, or an override is invalid.
            ModelError: The parent model cannot be read.
        """
        parent = ParentModel(config.init, read_model_info(config.init)) if config.init else None
        inherited = parent.info.blueprint if parent else None
        if inherited and name not in (None, inherited.method):
            raise SettingsError(
                f"--method must be the --init model's, {inherited.method!r}; got {name!r}."
            )
        name = inherited.method if inherited else name or DEFAULT_METHOD
        method = find_method(name)
        network_class = method.import_network_class()
        with translate_validation_errors(f"[network] of {name}"):
            defaults = inherited.settings if inherited else method.settings
            settings = network_class.settings_type(**{**defaults, **config.network})
        overrides = {
            **config.recipe,
            **({} if config.epochs is None else {"epochs": config.epochs}),
        }
        if "epochs" in overrides:
            overrides.setdefault("max_steps", None)  # An explicit epoch count is not capped.
        with translate_validation_errors(f"[recipe] of {name}"):
            recipe = Recipe(**{**network_class.recipe.model_dump(), **method.recipe, **overrides})
        return cls(
            name=name,
            method=method,
            settings=settings.model_dump(mode="json"),
            recipe=recipe,
            specimen=config.specimen or (inherited.specimen if inherited else DEFAULT_SPECIMEN),
            parent=parent,
        )

    def matches_model(self, info: ModelInfo) -> bool:
        """Return whether the model `info` has this method, these settings and this recipe."""
        stored = info.blueprint.method, info.blueprint.settings, Recipe(**info.recipe)
        return stored == (self.name, self.settings, self.recipe)

    def get_reference_fingerprint(self) -> Fingerprint:
        """Return the extraction settings to use where the options leave them unset."""
        if self.parent:
            return self.parent.info.fingerprint
        encoder = PIXELS if self.method.pixels else None
        return Fingerprint(tool="gleason", encoder=encoder, tile_size=self.method.tile_size)

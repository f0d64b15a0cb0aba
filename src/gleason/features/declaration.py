"""The user's declaration of how third-party features were extracted.

With one, a model that is trained on such features also grades raw slides.
"""

import logging
import math
from pathlib import Path

from gleason.errors import SettingsError
from gleason.extraction_config import ExtractionConfig
from gleason.features.compatibility import FeatureSource
from gleason.features.encoders.encoder import resolve_local_encoder
from gleason.features.encoders.local_directories import record_local_directory
from gleason.features.encoders.names import LOCAL_ENCODER, split_local_name, strip_directory
from gleason.features.encoders.presets import PRESETS, Preset, find_preset, get_canonical_name
from gleason.features.fingerprint import FeatureDeclaration, Fingerprint
from gleason.formatting import format_alternatives
from gleason.slides.tiling.config import TilingConfig

logger = logging.getLogger(__name__)

# TRIDENT calls any slide from 0.3 to 0.6 um per pixel "20x", which is nominally 0.5.
_NOMINAL_MPP_RATIO_RANGE = (0.6, 1.2)
_MPP_TOLERANCE = 0.01


def resolve_model_fingerprint(
    features: FeatureSource, config: ExtractionConfig, parent: Fingerprint | None = None
) -> Fingerprint:
    """Return the fingerprint to store in a model that is trained on feature files.

    For third-party features, `config.encoder` declares how they were extracted, together with
    `config.tile_mpp` and `config.tile_size` where the files do not record those. No weights are
    downloaded.

    Args:
        features: The training features.
        config: The user's options.
        parent: The fingerprint of the model to fine-tune, whose declaration is inherited.

    Raises:
        SettingsError: The declaration is incomplete, or contradicts the files.
        ModelError: A declared directory or plug-in is not an encoder.
    """
    fingerprint = features.fingerprint
    if fingerprint.tool == "gleason":
        if config.encoder:
            logger.warning("--encoder is ignored: these features record their own encoder.")
        _record_stored_directory(fingerprint)
        return fingerprint
    inherited = parent.declaration if parent else None
    declaration = _build_declaration(features, config, inherited) if config.encoder else inherited
    return fingerprint.model_copy(update={"declaration": declaration})


def _record_stored_directory(fingerprint: Fingerprint) -> None:
    """Features of release 0.2.0 name a local encoder's directory, which the model will not."""
    parts = split_local_name(fingerprint.encoder or "")
    if parts and parts[1] != LOCAL_ENCODER and fingerprint.weights and Path(parts[1]).is_dir():
        record_local_directory(fingerprint.weights, Path(parts[1]))


def _build_declaration(
    features: FeatureSource, config: ExtractionConfig, inherited: FeatureDeclaration | None
) -> FeatureDeclaration:
    assert config.encoder
    if encoder := resolve_local_encoder(config.encoder):
        name, weights, preset = strip_directory(encoder.name), encoder.weights, encoder.preset
    else:
        preset = find_preset(config.encoder)
        name, weights = get_canonical_name(preset), None
        if preset.feature_dim is None and not {"/", "."} & set(config.encoder):
            raise SettingsError(
                f"--encoder {config.encoder}: is not a preset, a plug-in, a directory or a "
                f"repository. The presets are: {', '.join(PRESETS)}."
            )
    _check_encoder(features, config.encoder, preset)
    recorded = features.fingerprint
    default = inherited or recorded
    mpp, size = config.resolve_tile_geometry(default.tile_mpp or 0, default.tile_size or 0)
    if not mpp or not size:
        raise SettingsError(
            "With --features, --encoder declares how the features were extracted, and these files "
            "do not record their tiles' scale and size. Add --tile-mpp and --tile-size (such as "
            "0.5 and 256 for 256 px at 20x), or leave out --encoder."
        )
    _check_tiling(recorded, TilingConfig(mpp=mpp, size=size))
    return FeatureDeclaration(encoder=name, weights=weights, tile_mpp=mpp, tile_size=size)


def _check_encoder(features: FeatureSource, option: str, preset: Preset) -> None:
    recorded_name = features.fingerprint.encoder
    named_presets = {key: p for key, p in PRESETS.items() if recorded_name in p.aliases}
    candidates = [
        key
        for key, p in (named_presets or PRESETS).items()
        if p.feature_dim == features.feature_dim
    ]
    remedy = f" Presets that fit: {format_alternatives(candidates)}." if candidates else ""
    if preset.feature_dim and named_presets and preset not in named_presets.values():
        raise SettingsError(
            f"--encoder {option} contradicts the files, whose encoder is '{recorded_name}'.{remedy}"
        )
    if preset.feature_dim not in (None, features.feature_dim):
        raise SettingsError(
            f"--encoder {option} gives {preset.feature_dim} features per tile, but the files have "
            f"{features.feature_dim}.{remedy}"
        )


def _check_tiling(recorded: Fingerprint, declared: TilingConfig) -> None:
    min_ratio, max_ratio = (
        _NOMINAL_MPP_RATIO_RANGE
        if recorded.tool == "TRIDENT"
        else (1 - _MPP_TOLERANCE, 1 + _MPP_TOLERANCE)
    )
    if recorded.tile_size not in (None, declared.size):
        conflict = f"--tile-size is {declared.size}, but the files record {recorded.tile_size}"
    elif recorded.tile_mpp and not min_ratio <= declared.mpp / recorded.tile_mpp <= max_ratio:
        conflict = f"--tile-mpp is {declared.mpp:g}, but the files record {recorded.tile_mpp:g}"
    elif recorded.tile_microns and not math.isclose(
        declared.microns, recorded.tile_microns, rel_tol=_MPP_TOLERANCE
    ):
        conflict = (
            f"--tile-mpp and --tile-size give tiles of {declared.microns:g} um, but the files "
            f"record {recorded.tile_microns:g} um"
        )
    else:
        return
    raise SettingsError(f"{conflict}. Declare the values with which they were extracted.")

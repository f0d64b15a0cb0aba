"""The check that features match those on which a model was trained."""

from typing import Protocol

from gleason.errors import FeatureError
from gleason.extraction_config import DEFAULT_PRECISION, PrecisionOption
from gleason.features.encoders.names import LOCAL_ENCODER, split_local_name
from gleason.features.encoders.presets import PRESETS, find_preset, get_canonical_name
from gleason.features.fingerprint import FeatureDeclaration, Fingerprint


class FeatureSource(Protocol):
    """Features with one fingerprint and dimension: a slide's `TileSet`, or a cohort's manifest."""

    @property
    def fingerprint(self) -> Fingerprint: ...

    @property
    def feature_dim(self) -> int: ...


def check_feature_compatibility(
    features: FeatureSource,
    expected: Fingerprint,
    expected_dim: int,
    *,
    subject: str,
    precision: PrecisionOption = DEFAULT_PRECISION,
) -> None:
    """Check the fingerprint and the dimension of features.

    Args:
        features: The features to check.
        expected: The required fingerprint, such as a model's.
        expected_dim: The required number of values per tile.
        subject: What the error message calls the features, such as their file name.
        precision: The `--precision` option. A class that the user names is accepted even if
            `expected` has another.

    Raises:
        FeatureError: The fingerprint or the dimension differs.
    """
    difference = describe_incompatibility(features.fingerprint, expected, precision)
    if not difference and features.feature_dim != expected_dim:
        difference = f"feature dimension: expected {expected_dim}, got {features.feature_dim}"
    if difference:
        option = "on" if expected.stain_normalisation else "off"
        hint = f" (--stain-normalisation {option})" if "stain_normalisation" in difference else ""
        raise FeatureError(
            f"{subject}: incompatible features ({difference}). "
            f"Use features that were extracted with the same encoder and settings{hint}."
        )


def describe_incompatibility(
    actual: Fingerprint, expected: Fingerprint, precision: PrecisionOption = DEFAULT_PRECISION
) -> str:
    """Describe why `actual` cannot replace `expected`, or return an empty string if it can.

    gleason's own features can replace third-party features whose declaration they match.
    `precision` is as in `check_feature_compatibility`.
    """
    if (declared := expected.declaration) and actual.tool == "gleason":
        if _normalise_name(actual.encoder_label) != _normalise_name(declared.encoder):
            return f"encoder: expected {declared.encoder}, got {actual.encoder_label}"
        expected = _apply_declaration(actual, declared)
    return actual.describe_difference(expected, any_precision=precision == actual.precision)


def _apply_declaration(actual: Fingerprint, declaration: FeatureDeclaration) -> Fingerprint:
    """Return `actual` with every field that the declaration determines replaced."""
    return actual.model_copy(
        update={
            "encoder": declaration.encoder,
            "weights": declaration.weights or actual.weights,
            "stain_normalisation": None,
            "precision": "float",
            "tile_mpp": declaration.tile_mpp,
            "tile_size": declaration.tile_size,
        }
    )


def _normalise_name(encoder_name: str) -> str:
    """Return a name that is equal for a preset and for a local copy of it."""
    if not (parts := split_local_name(encoder_name)):
        return get_canonical_name(find_preset(encoder_name))
    preset = PRESETS.get(parts[0].removesuffix("="))
    return get_canonical_name(preset) if preset else LOCAL_ENCODER

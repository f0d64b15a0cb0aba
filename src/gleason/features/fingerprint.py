"""The settings that determine feature values. A model accepts only its own fingerprint.

Field names, `COLOUR_POLICY` and the digest are stored in released files, and must not change.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from gleason.extraction_config import Precision
from gleason.features.encoders.encoder import Encoder
from gleason.features.encoders.names import PIXELS, strip_directory
from gleason.files import compute_value_digest
from gleason.slides.tiling.config import TilingConfig

__all__ = ["COLOUR_POLICY", "PIXELS", "STAIN_NORMALISATION", "FeatureDeclaration", "Fingerprint"]

COLOUR_POLICY = "RGB as stored, ICC profile not applied"
STAIN_NORMALISATION = "optical-density-v1"

_STAIN_OPTION_VALUES = {None: "off", STAIN_NORMALISATION: "on"}

# Release 0.2.0 stored a local encoder's directory. It is read, but never written again.
EncoderName = Annotated[str, PlainSerializer(strip_directory, return_type=str)]
# For fields that release 0.2.0 lacked, so that its fingerprints keep their digests.
_OMITTED_IF_NONE = Field(exclude_if=lambda value: value is None)


class FeatureDeclaration(BaseModel):
    """The user's statement of how third-party features were extracted.

    Attributes:
        encoder: The encoder's name.
        weights: The digest of its weights, if they were in a local directory or a plug-in.
        tile_mpp: The scale of tiles, in um per pixel.
        tile_size: The width of tiles, in pixels.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    encoder: EncoderName
    weights: str | None = None
    tile_mpp: float
    tile_size: int


class Fingerprint(BaseModel):
    """How features were extracted. A field is None if the feature file does not record it.

    Attributes:
        tool: The program that wrote the features; None if the file has no metadata.
        encoder: The encoder's name, or `PIXELS` for raw tiles.
        weights: The digest of the encoder's weights.
        preprocessing: The encoder's resizing, normalisation and pooling.
        colour: The colour management policy.
        stain_normalisation: The method of stain normalisation; None if there is none.
        precision: The encoder's precision class.
        int8_ranges: The digest of the int8 activation ranges.
        tile_mpp: The scale of tiles in um per pixel. TRIDENT's is nominal: 10 / magnification.
        tile_size: The width of tiles, in pixels.
        tile_overlap: The overlap of adjacent tiles, in pixels.
        tile_microns: The width of tiles in um, for files that record no size in pixels.
        declaration: In a model trained on third-party features, how to reproduce them.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: Literal["gleason", "TRIDENT", "STAMP"] | None = None
    encoder: EncoderName | None = None
    weights: str | None = None
    preprocessing: str | None = None
    colour: str | None = None
    stain_normalisation: Annotated[str | None, _OMITTED_IF_NONE] = None
    precision: Precision | None = None
    int8_ranges: str | None = None
    tile_mpp: float | None = None
    tile_size: int | None = None
    tile_overlap: Annotated[int | None, _OMITTED_IF_NONE] = None
    tile_microns: Annotated[float | None, _OMITTED_IF_NONE] = None
    declaration: Annotated[FeatureDeclaration | None, _OMITTED_IF_NONE] = None

    @classmethod
    def from_settings(
        cls,
        tiling: TilingConfig,
        encoder: Encoder | None,
        precision: Precision | None,
        *,
        normalises_stain: bool = False,
    ) -> Self:
        """Build the fingerprint of gleason's features, or of raw tiles if `encoder` is None."""
        ranges = encoder.int8_ranges if encoder and precision == "int8" else None
        return cls(
            tool="gleason",
            encoder=strip_directory(encoder.name) if encoder else PIXELS,
            weights=encoder.weights if encoder else None,
            preprocessing=encoder.preprocessing if encoder else None,
            colour=COLOUR_POLICY,
            stain_normalisation=STAIN_NORMALISATION if normalises_stain else None,
            precision=precision,
            int8_ranges=compute_value_digest(ranges) if ranges else None,
            tile_mpp=tiling.mpp,
            tile_size=tiling.size,
        )

    @property
    def is_pixels(self) -> bool:
        """Whether the values are raw tiles rather than features."""
        return self.encoder == PIXELS

    @property
    def is_reproducible(self) -> bool:
        """Whether gleason can extract these features from a slide."""
        return self.tool == "gleason" or self.declaration is not None

    @property
    def digest(self) -> str:
        """A hash of the settings. It names cache directories."""
        values = self.model_dump()
        if self.weights:  # The same weights under another name are the same encoder.
            del values["encoder"]
        if self.tile_overlap == 0:
            del values["tile_overlap"]
        return compute_value_digest(values)

    def describe_difference(self, expected: Self, *, any_precision: bool = False) -> str:
        """Describe how these settings differ from `expected`, ignoring any declaration.

        Args:
            expected: The required fingerprint.
            any_precision: Whether to accept a different precision class.

        Returns:
            The differences, or an empty string if there are none.
        """
        if self.tool != expected.tool or self.is_pixels != expected.is_pixels:
            return f"expected {expected}, got {self}"
        if self.weights != expected.weights:
            return (
                f"encoder: expected {expected.encoder_label} (weights {expected.weights}), "
                f"got {self.encoder_label} (weights {self.weights})"
            )
        ignored = {"declaration"}
        if self.weights:
            ignored.add("encoder")
        if self.precision != expected.precision:
            ignored |= {"int8_ranges", "precision"} if any_precision else {"int8_ranges"}
        # Models of release 0.2.0 did not record these.
        ignored |= {
            name for name in ("tile_overlap", "tile_microns") if getattr(expected, name) is None
        }
        actual_values, expected_values = self.model_dump(), expected.model_dump()
        for values in (actual_values, expected_values):
            values["stain_normalisation"] = _STAIN_OPTION_VALUES.get(
                method := values.get("stain_normalisation"), method
            )
        return "; ".join(
            f"{name}: expected {expected_values.get(name)}, got {actual_values.get(name)}"
            for name in type(self).model_fields
            if name not in ignored and actual_values.get(name) != expected_values.get(name)
        )

    @property
    def encoder_label(self) -> str:
        """The encoder's name for display, without any directory."""
        return strip_directory(self.encoder or "unnamed")

    def __str__(self) -> str:
        if declared := self.declaration:
            return (
                f"{self.tool or 'third-party'} features, declared as "
                f"{strip_directory(declared.encoder)} on {declared.tile_size} px tiles "
                f"at {declared.tile_mpp:g} um/px"
            )
        if self.tool is None:
            return "features that name no encoder"
        tiles = "tiles"
        if self.tile_mpp:
            nominal = "a nominal " if self.tool == "TRIDENT" else ""
            tiles = f"{self.tile_size} px tiles at {nominal}{self.tile_mpp} um/px"
        elif self.tile_microns:
            tiles = f"{self.tile_microns:g} um tiles"
        if self.tile_overlap:
            tiles += f" that overlap by {self.tile_overlap} px"
        if self.is_pixels:
            return f"the pixels of {tiles}"
        if self.stain_normalisation:
            tiles = f"stain-normalised {tiles}"
        prefix = self.precision or f"{self.tool}'s"
        return f"{prefix} {self.encoder_label} features of {tiles}"

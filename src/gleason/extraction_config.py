"""The options that control how slides are read and encoded, and their defaults.

This module imports only the standard library, because the command's help texts use it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

DEFAULT_TILE_MPP = 0.5
DEFAULT_TILE_SIZE = 256
MOSAIC_TILE_MPP = 1.94
MOSAIC_TILE_SIZE = 224
DEFAULT_ENCODER = "timm/resnet50.tv_in1k"
DEFAULT_DEVICE = "auto"

Precision = Literal["int8", "float"]
PrecisionOption = Literal["auto", "int8", "float"]
DEFAULT_PRECISION: PrecisionOption = "auto"
SwitchOption = Literal["auto", "on", "off"]


@dataclass(frozen=True, kw_only=True)
class ExtractionConfig:
    """The extraction options of one run.

    `encoder`, `tile_mpp` and `tile_size` are None if the user did not set them. They then come
    from the model or the features directory, and otherwise from the defaults in this module.

    Attributes:
        encoder: A preset, a registered encoder, a timm or Hugging Face model, or a directory.
        precision: The encoder's arithmetic. `auto` follows the model or the features directory.
        stain_normalisation: Whether each slide's optical density is matched to a reference before
            the encoder. `auto` follows the model or the features directory, and then the encoder.
        augmentation: Whether the features of an augmented copy of each tile are stored, and used
            in training. Each verb resolves `auto`; `build_extractor` takes it as `off`.
        tile_mpp: The scale of tiles, in um per pixel.
        tile_size: The width of tiles, in pixels.
        slide_mpp: The level-0 scale of all slides, which overrides their metadata.
        regions: A directory of `<slide_id>.geojson` files that limit the area to read.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        cluster: The address of a Dask scheduler.
    """

    encoder: str | None = None
    precision: PrecisionOption = DEFAULT_PRECISION
    stain_normalisation: SwitchOption = "auto"
    augmentation: SwitchOption = "auto"
    tile_mpp: float | None = None
    tile_size: int | None = None
    slide_mpp: float | None = None
    regions: Path | None = None
    device: str = DEFAULT_DEVICE
    cluster: str | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Build the configuration from a verb's validated options, ignoring unrelated keys."""
        values = {field.name: options[field.name] for field in fields(cls) if field.name in options}
        if "regions" in values:
            values["regions"] = Path(values["regions"]).absolute()
        return cls(**values)

    def resolve_tile_geometry(
        self, default_mpp: float = DEFAULT_TILE_MPP, default_size: int = DEFAULT_TILE_SIZE
    ) -> tuple[float, int]:
        """Return `(tile_mpp, tile_size)`, with the given default for each that is not set."""
        return (
            default_mpp if self.tile_mpp is None else self.tile_mpp,
            default_size if self.tile_size is None else self.tile_size,
        )

"""The scale and size of tiles."""

from dataclasses import dataclass

from gleason.errors import SettingsError
from gleason.extraction_config import (
    DEFAULT_TILE_MPP,
    DEFAULT_TILE_SIZE,
    MOSAIC_TILE_MPP,
    MOSAIC_TILE_SIZE,
)

# Increment whenever the same slide would give other tiles, pixels or quality findings. Cached
# features with another version are extracted again; files and models of any version still open.
TISSUE_VERSION = 3

MAX_TILES = 1_000_000
MPP_RANGE = (0.1, 32.0)
SIZE_RANGE = (16, 4096)


@dataclass(frozen=True)
class TilingConfig:
    """How a slide is divided into tiles.

    Attributes:
        mpp: Microns per pixel of a tile.
        size: Side of a tile, in pixels.
        mosaic: Whether the tiles are for a mosaic, whose grid is centred on the slide.

    Raises:
        SettingsError: If `mpp` is outside `MPP_RANGE` or `size` is outside `SIZE_RANGE`.
    """

    mpp: float = DEFAULT_TILE_MPP
    size: int = DEFAULT_TILE_SIZE
    mosaic: bool = False

    def __post_init__(self) -> None:
        for option, value, unit, (minimum, maximum) in (
            ("--tile-mpp", self.mpp, "um per pixel", MPP_RANGE),
            ("--tile-size", self.size, "pixels", SIZE_RANGE),
        ):
            if not minimum <= value <= maximum:
                raise SettingsError(
                    f"{option} must be from {minimum:g} to {maximum:g} {unit}; got {value}."
                )

    @property
    def microns(self) -> float:
        """The side of a tile, in microns."""
        return self.mpp * self.size


MOSAIC_TILING = TilingConfig(mpp=MOSAIC_TILE_MPP, size=MOSAIC_TILE_SIZE, mosaic=True)

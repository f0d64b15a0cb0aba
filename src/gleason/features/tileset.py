"""One slide's tiles in memory, with their positions and the slide's metadata."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from gleason.arrays import Float32Array, Int64Array
from gleason.features.fingerprint import Fingerprint
from gleason.files import compute_file_digest
from gleason.quality import Quality
from gleason.slides.scene import Scene


class SlideProvenance(BaseModel):
    """The inputs of an extraction. Cached features are stale if any field changes.

    Attributes:
        content: The digest of the slide's files.
        modified: Their latest modification time, in nanoseconds.
        slide_mpp: The user's override of the slide's scale.
        region: The SHA-256 of the region file.
        tissue_version: The version of tissue detection and tiling.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    content: str
    modified: int
    slide_mpp: float | None
    region: str | None
    tissue_version: int


class SlideRecord(BaseModel):
    """The slide metadata in gleason's feature files. The field names are stored.

    Attributes:
        origin: The inputs of the extraction.
        mpp: The level-0 scale, in um per pixel.
        size: The width and height, in level-0 pixels.
        corner: The top-left corner of the scanned area, in level-0 pixels.
        overview_scale: The level-0 pixels per pixel of the stored overview.
        quality: The areas of tissue and of artefacts.
        tissue_hash: A perceptual hash, for the detection of near-duplicates.
        scenes: The scanned areas; empty in format version 1. Use `get_scenes`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    origin: SlideProvenance
    mpp: float
    size: tuple[int, int]
    corner: tuple[int, int]
    overview_scale: float
    quality: Quality
    tissue_hash: str
    scenes: tuple[Scene, ...] = ()

    def get_scenes(self) -> tuple[Scene, ...]:
        """Return the scanned areas. A file of format version 1 has one, from `corner` on."""
        (x, y), (width, height) = self.corner, self.size
        return self.scenes or (
            Scene(x=x, y=y, width=width - x, height=height - y, qupath_origin=self.corner),
        )


@dataclass(frozen=True)
class TileLayout:
    """The positions of tiles, in level-0 pixels unless `in_microns` is set.

    Attributes:
        coords: (N, 2), the x and y of each tile's top-left corner.
        side: The width of a tile.
        tissue: (N,), the fraction of each tile that is tissue, if known.
        in_microns: Whether the unit is the micron.
        overlap: The overlap of adjacent tiles.
    """

    coords: Int64Array
    side: float
    tissue: Float32Array | None = None
    in_microns: bool = False
    overlap: float = 0.0

    @property
    def stride(self) -> float:
        """The distance between the corners of adjacent tiles."""
        return self.side - self.overlap

    @property
    def grid_positions(self) -> Float32Array:
        """(N, 2) positions, in tile widths."""
        return (self.coords / self.side).astype(np.float32)

    def select_tiles(self, indices: NDArray[Any]) -> Self:
        """Return the layout of the tiles at `indices`."""
        tissue = None if self.tissue is None else self.tissue[indices]
        return replace(self, coords=self.coords[indices], tissue=tissue)


@dataclass(frozen=True)
class TileScale:
    """A tile's width and the distance between adjacent tiles, in mm.

    Each tile represents an area of `stride_mm ** 2`, whether or not tiles overlap.
    """

    size_mm: float
    stride_mm: float


@dataclass(frozen=True)
class TileSet:
    """The tiles of one slide.

    Attributes:
        values: (N, D) float32 features, or (N, H, W, 3) uint8 pixels. N is 0 without tissue.
        fingerprint: How the values were extracted.
        layout: The tiles' positions, if known.
        record: The slide's metadata, for gleason's own files.
        slide_mpp: For another tool's file, the level-0 scale that the user supplied.
        unassessed_regions: (M, 5) rows of x, y, width, height and `UnassessedCause`.
        augmented_values: (N, D) features of an augmented copy of each tile, to be written.
            `read_tiles` leaves them out; see `read_augmented_values`.
    """

    values: NDArray[Any]
    fingerprint: Fingerprint
    layout: TileLayout | None = None
    record: SlideRecord | None = None
    slide_mpp: float | None = None
    unassessed_regions: NDArray[np.int32] = field(
        default_factory=lambda: np.zeros((0, 5), np.int32)
    )
    augmented_values: Float32Array | None = None

    @property
    def feature_dim(self) -> int:
        return int(self.values.shape[-1])

    @property
    def quality(self) -> Quality | None:
        return self.record.quality if self.record else None

    @property
    def layout_mpp(self) -> float | None:
        """The microns per unit of `layout`, or None if the scale is unknown."""
        if self.layout and self.layout.in_microns:
            return 1.0
        return self.record.mpp if self.record else self.slide_mpp

    @property
    def tile_scale(self) -> TileScale | None:
        """The tiles' size and stride in mm, or None. A nominal magnification gives no scale."""
        fingerprint = self.fingerprint
        if fingerprint.tool == "gleason" and fingerprint.tile_mpp and fingerprint.tile_size:
            size_mm = fingerprint.tile_mpp * fingerprint.tile_size / 1000
            return TileScale(size_mm, size_mm)
        if self.layout and (mpp := self.layout_mpp):
            return TileScale(self.layout.side * mpp / 1000, self.layout.stride * mpp / 1000)
        return None

    def get_content_digest(self, path: Path) -> str:
        """Return the slide's digest, or that of the feature file `path` if the slide is unknown."""
        return self.record.origin.content if self.record else compute_file_digest([path])

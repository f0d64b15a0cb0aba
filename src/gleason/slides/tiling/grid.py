"""Selection of the grid cells that contain tissue."""

import math
from dataclasses import dataclass

import numpy as np

from gleason.arrays import Float32Array, Float64Array, Int64Array
from gleason.errors import SlideError
from gleason.slides.annotations.geojson import get_scene_slices
from gleason.slides.box_coverage import compute_box_coverage
from gleason.slides.scene import Scene
from gleason.slides.segmentation.tissue import Tissue
from gleason.slides.slide import Slide
from gleason.slides.tiling.config import MAX_TILES, TilingConfig

_MAX_GRID_CELLS = 4 * MAX_TILES
_MAX_UPSAMPLING = 1.5
_MIN_TISSUE_FRACTION = 0.1
_MIN_MOSAIC_TISSUE_FRACTION = 0.005


@dataclass(frozen=True)
class TilePlan:
    """A slide's tiles, scene by scene in row-major order.

    Attributes:
        coords: (N, 2) top-left x and y, in level-0 pixels.
        side: Side of a tile, in level-0 pixels.
        tissue: (N,) fraction of each tile that is tissue.
        tiling: Configuration from which the plan was made.
    """

    coords: Int64Array
    side: float
    tissue: Float32Array
    tiling: TilingConfig

    def __len__(self) -> int:
        return len(self.coords)


def plan_tiles(slide: Slide, tissue: Tissue, tiling: TilingConfig) -> TilePlan:
    """Select the cells that contain tissue, on a grid that is the same in microns for any scan.

    Args:
        slide: Open slide.
        tissue: The slide's segmentation.
        tiling: Scale and size of the tiles.

    Returns:
        The selected tiles; none if the slide has no tissue.

    Raises:
        SlideError: If the slide is too coarse for `tiling.mpp`, or gives too many tiles.
    """
    if slide.mpp > _MAX_UPSAMPLING * tiling.mpp:
        raise SlideError(
            f"{slide.name}: a resolution of {slide.mpp:.4g} um per pixel is too coarse for tiles "
            f"at {tiling.mpp:g} (--tile-mpp). Use a finer scan, or pass --slide-mpp if the file's "
            "scale is wrong."
        )
    scene_tiles = [_select_scene_tiles(slide, scene, tissue, tiling) for scene in slide.scenes]
    coords, fractions = (np.concatenate(arrays) for arrays in zip(*scene_tiles, strict=True))
    _check_tile_count(slide, len(coords), MAX_TILES)
    return TilePlan(
        coords=np.rint(coords).astype(np.int64),
        side=tiling.microns / slide.mpp,
        tissue=fractions.astype(np.float32),
        tiling=tiling,
    )


def _select_scene_tiles(
    slide: Slide, scene: Scene, tissue: Tissue, tiling: TilingConfig
) -> tuple[Float64Array, Float64Array]:
    """Return the (N, 2) corners and the (N,) tissue fractions of a scene's tiles."""
    side, downsample = tiling.microns / slide.mpp, tissue.downsample
    xs = _compute_cell_offsets(scene.x, scene.width, side, centred=tiling.mosaic)
    ys = _compute_cell_offsets(scene.y, scene.height, side, centred=tiling.mosaic)
    _check_tile_count(slide, len(xs) * len(ys), _MAX_GRID_CELLS)
    # A cell that extends past the scene must not count the tissue of another scene.
    rows, columns = get_scene_slices(scene, downsample)
    fractions = compute_box_coverage(
        np.ascontiguousarray(tissue.mask[rows, columns]),
        xs / downsample - columns.start,
        ys[:, None] / downsample - rows.start,
        side / downsample,
    )
    selected = fractions >= (_MIN_MOSAIC_TISSUE_FRACTION if tiling.mosaic else _MIN_TISSUE_FRACTION)
    row_indices, column_indices = np.nonzero(selected)
    return np.stack([xs[column_indices], ys[row_indices]], axis=1), fractions[selected]


def _compute_cell_offsets(start: int, length: int, side: float, *, centred: bool) -> Float64Array:
    cell_count = math.ceil(length / side - 1e-9)
    padding = max(0.0, cell_count * side - length) // 2 if centred else 0
    return start - padding + side * np.arange(cell_count, dtype=np.float64)


def _check_tile_count(slide: Slide, tile_count: int, limit: int) -> None:
    if tile_count > limit:
        raise SlideError(
            f"{slide.name}: the tiling gives {tile_count:,} tiles, over the limit of {limit:,}. "
            "Increase --tile-mpp or --tile-size, or check the slide's scale."
        )

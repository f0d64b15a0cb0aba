"""A check that the tissue's geometry fits the specimen type whose rules are applied."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gleason.grades import Specimen
from gleason.pathology.tile_grid import compute_raster_indices

WINDOW_MM = 4.0
MIN_WINDOW_TISSUE_FRACTION = 0.75
MAX_BIOPSY_AREA_MM2 = 150.0
# Encoders read tiles of at least 224 pixels at 20x, so this bound understates an unknown scale.
MIN_TILE_MM = 0.1

RESECTION_REASON = (
    "the tissue is too wide for a needle biopsy but was scored and measured as one "
    "(for a prostatectomy, grade with --specimen prostatectomy)"
)

_BINS_PER_WINDOW = 8


def check_specimen_geometry(
    *,
    cells: NDArray[Any] | None,
    tissue: NDArray[Any] | None,
    tile_mm: float | None,
    specimen: Specimen,
    stride: float = 1.0,
    tile_count: int = 0,
) -> tuple[str, ...]:
    """Flag tissue that is graded under biopsy rules but is too wide for a needle core.

    Args:
        cells: (N, 2) tile positions in tile widths, or None if they are unknown.
        tissue: (N,) tissue fraction of each tile, or None for full tiles.
        tile_mm: The width of a tile, or None if the scale is unknown.
        specimen: The specimen type whose rules are applied.
        stride: The distance between adjacent tiles, in tile widths.
        tile_count: The number of tiles, which is used only if `cells` is None.

    Returns:
        A review reason if tissue fills most of a square of `WINDOW_MM` or, without positions,
        exceeds `MAX_BIOPSY_AREA_MM2`. Otherwise an empty tuple.
    """
    if specimen != "biopsy":
        return ()
    tile_mm = tile_mm or MIN_TILE_MM
    cell_area_mm2 = (stride * tile_mm) ** 2
    if cells is None or not len(cells):
        return (RESECTION_REASON,) if tile_count * cell_area_mm2 > MAX_BIOPSY_AREA_MM2 else ()
    bin_mm = WINDOW_MM / _BINS_PER_WINDOW
    bins = np.asarray(cells, float) * tile_mm / bin_mm
    columns, rows = compute_raster_indices(bins, max_step=_BINS_PER_WINDOW)
    areas = np.zeros((rows.max() + 1, columns.max() + 1), np.float32)
    np.add.at(areas, (rows, columns), cell_area_mm2 * (1.0 if tissue is None else tissue))
    window = (_BINS_PER_WINDOW, _BINS_PER_WINDOW)
    window_areas = cv2.boxFilter(areas, -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
    is_wide = window_areas.max() > MIN_WINDOW_TISSUE_FRACTION * WINDOW_MM**2
    return (RESECTION_REASON,) if is_wide else ()

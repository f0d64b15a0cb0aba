import numpy as np
import pytest

from gleason.pathology.specimen import RESECTION_REASON, check_specimen_geometry

TILE_MM = 0.128


def make_block(width_mm, height_mm, x_mm=0, stride=1):
    x, y = np.meshgrid(
        np.arange(0, width_mm / TILE_MM, stride), np.arange(0, height_mm / TILE_MM, stride)
    )
    return np.c_[x.ravel() + x_mm / TILE_MM, y.ravel()]


def check(cells, **changes):
    options = {"tissue": None, "tile_mm": TILE_MM, "specimen": "biopsy"} | changes
    return check_specimen_geometry(cells=cells, **options)


@pytest.mark.parametrize("tile_mm", [TILE_MM, None])
def test_check_specimen_geometry_flags_resection_with_holes(tile_mm):
    cells = make_block(12, 9)
    cells = cells[np.random.default_rng(0).random(len(cells)) > 0.1]
    assert check(cells, tile_mm=tile_mm) == (RESECTION_REASON,)
    assert check(cells, tile_mm=tile_mm, specimen="prostatectomy") == ()


@pytest.mark.parametrize("stride", [1, 0.5])
def test_check_specimen_geometry_passes_many_long_cores(stride):
    cores = [make_block(1, 20, x_mm=2 * index, stride=stride) for index in range(10)]
    assert check(np.concatenate(cores), stride=stride) == ()


def test_check_specimen_geometry_uses_area_without_positions():
    assert check(None, tile_count=15_000) == (RESECTION_REASON,)
    assert check(None, tile_count=1_500) == ()

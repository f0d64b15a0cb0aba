import torch
from hypothesis import given
from hypothesis import strategies as st

from gleason.models.mcms.mosaic_grid import assemble_mosaic, build_grid, split_into_tiles
from tests.helpers.networks import make_pixel_bag


def test_assemble_mosaic_is_row_major_with_white_padding():
    tiles = make_pixel_bag(20, 4).tiles
    mosaic = assemble_mosaic(tiles, build_grid(36))[0]
    assert mosaic.shape == (24, 24, 3)
    assert torch.equal(mosaic[8:12, 20:24], tiles[17])
    assert (mosaic[16:] == 255).all()


def test_build_grid_has_at_most_two_empty_slots_up_to_36_tiles():
    assert build_grid(12).shape == (3, 4)
    assert {build_grid(count).numel() - count for count in range(1, 37)} <= {0, 1, 2}


@given(st.integers(1, 70), st.integers(0, 3))
def test_split_into_tiles_inverts_assemble_mosaic(count, rotations):
    tiles, grid = make_pixel_bag(count, 3).tiles, build_grid(count).rot90(rotations)
    cut = split_into_tiles(assemble_mosaic(tiles, grid).permute(0, 3, 1, 2), grid, 3)
    assert torch.equal(cut[:count].permute(0, 2, 3, 1), tiles)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gleason.slides.tiling.unassessed import UnassessedCause, build_mask_regions


@given(seed=st.integers(0, 999), cell_size=st.integers(1, 5), density=st.sampled_from([0, 0.05, 1]))
def test_build_mask_regions_covers_each_masked_cell_once(seed, cell_size, density):
    mask = np.random.default_rng(seed).random((23, 31)) < density
    expected, covered = np.zeros((2, 3 * 28, 3 * 36), int)
    side = 3 * cell_size
    for row, column in np.argwhere(mask) // cell_size * side:
        expected[row : row + side, column : column + side] = 1
    regions = build_mask_regions(mask, 3, UnassessedCause.INK, cell_size=cell_size)
    for x, y, width, height, cause in regions:
        covered[y : y + height, x : x + width] += cause == UnassessedCause.INK
    assert np.array_equal(covered, expected)

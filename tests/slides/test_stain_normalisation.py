import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gleason.slides.segmentation.tissue import find_tissue
from gleason.slides.stain_normalisation import MAX_GAIN, StainNormaliser, fit_density_gains
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles
from gleason.slides.tiling.scan import scan_tiles
from tests.helpers.images import (
    compute_mean_error,
    draw_core,
    open_test_slide,
    reduce_image,
    segment_slide,
    write_test_slide,
)


def read_normalised_tiles(directory, image):
    directory.mkdir()
    tiles = {}
    with open_test_slide(write_test_slide(directory, image)) as slide:
        tissue = find_tissue(slide)
        plan = plan_tiles(slide, tissue, TilingConfig())
        scan_tiles(slide, tissue, plan, tiles.__setitem__, size=None, threads=1)
    raw = np.concatenate([tiles[index] for index in sorted(tiles)])
    return StainNormaliser.from_tissue(tissue).normalise_tile(raw)


@pytest.mark.parametrize(
    ("exponents", "illumination"),
    [((0.6, 0.6, 0.6), (1, 1, 1)), ((1.6, 1.2, 0.9), (0.9, 0.9, 0.93)), ((1, 1, 1), (1, 0.9, 0.7))],
    ids=["faded", "overstained-and-dim", "tinted"],
)
def test_normaliser_removes_change_of_density_and_illumination(tmp_path, exponents, illumination):
    image = draw_core()
    changed = np.rint(255 * (image / 255) ** exponents * illumination).astype(np.uint8)
    expected = read_normalised_tiles(tmp_path / "original", image)
    actual = read_normalised_tiles(tmp_path / "changed", changed)
    assert compute_mean_error(changed, image) > 10
    # The overview averages intensities and not densities, so the correction is not exact.
    assert compute_mean_error(reduce_image(actual, 8), reduce_image(expected, 8)) < 4


def test_normaliser_keeps_tiles_of_slide_without_tissue(tmp_path):
    tissue = segment_slide(write_test_slide(tmp_path, np.full((600, 600, 3), 255, np.uint8)))
    tile = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    np.testing.assert_array_equal(StainNormaliser.from_tissue(tissue).normalise_tile(tile), tile)


def test_fit_density_gains_ignores_lumens_folds_and_damage():
    stroma = np.rint(255 * np.exp([-0.66, -0.4, -0.4]))
    pixels = np.repeat([stroma, [250] * 3, [20] * 3, [255] * 3], [70, 27, 3, 500], axis=0)
    assert fit_density_gains(pixels.astype(np.uint8)) == pytest.approx([0.5, 2, 1], rel=0.01)


@given(arrays(np.uint8, st.tuples(st.integers(0, 20), st.just(3))))
def test_fit_density_gains_is_bounded_for_any_pixels(pixels):
    gains = fit_density_gains(pixels)
    assert ((gains >= 1 / MAX_GAIN) & (gains <= MAX_GAIN)).all()

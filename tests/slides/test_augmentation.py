import numpy as np
import pytest
import torch

from gleason.models.mcms.augmentation import apply_stain_transform
from gleason.slides.augmentation import augment_tile, scale_field_of_view, transform_stain
from gleason.slides.stain_transform import build_stain_transform
from tests.helpers.images import compute_mean_error, draw_stained_image


@pytest.mark.parametrize("size", [16, 33, 224])
def test_augment_tile_depends_only_on_seed(size):
    tile = draw_stained_image(size, size)
    original = tile.copy()
    first, repeated, other = (augment_tile(tile, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == (tile.shape, np.uint8)
    np.testing.assert_array_equal(first, repeated)
    np.testing.assert_array_equal(tile, original)
    assert compute_mean_error(first, other) > 3


def test_augment_tile_keeps_glass_light():
    glass, rng = np.full((32, 32, 3), 255, np.uint8), np.random.default_rng(0)
    assert min(augment_tile(glass, rng).min() for _ in range(50)) > 235


def test_transform_stain_equals_transform_of_mosaics():
    rng = np.random.default_rng(0)
    tile = rng.integers(0, 256, (32, 32, 3), np.uint8)
    transform = build_stain_transform(0.25, rng.random((4, 3), np.float32))
    expected = apply_stain_transform(torch.from_numpy(tile), torch.from_numpy(transform))
    np.testing.assert_allclose(transform_stain(tile, transform), expected.numpy(), atol=1)


@pytest.mark.parametrize("factor", [0.85, 1, 1.15])
def test_scale_field_of_view_scales_centred_square(factor):
    tile = np.full((200, 200, 3), 255, np.uint8)
    tile[50:150, 50:150] = 0
    dark_columns = np.flatnonzero(scale_field_of_view(tile, factor)[100, :, 0] < 128)
    assert len(dark_columns) == pytest.approx(100 / factor, abs=1.5)
    assert dark_columns.mean() == pytest.approx(99.5, abs=0.5)

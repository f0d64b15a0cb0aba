import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.errors import SettingsError, SlideError
from gleason.slides.scene import Scene
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles

seeds, slide_mpps = st.integers(0, 999), st.floats(0.12, 0.75)


def plan_mask_tiles(mask, mpp, tiling, origin=(0, 0), scenes=None):
    """Plan the tiles of a slide whose tissue mask is at 8 um per pixel."""
    (x, y), (height, width) = origin, (round(length * 8 / mpp) for length in mask.shape)
    scenes = scenes or [Scene(x=x, y=y, width=width - x, height=height - y)]
    slide = SimpleNamespace(name="a.svs", mpp=mpp, scenes=scenes)
    return plan_tiles(slide, SimpleNamespace(mask=mask, downsample=8 / mpp), tiling)


def generate_block_mask(seed):
    return np.kron(np.random.default_rng(seed).random((9, 13)) < 0.3, np.ones((7, 7), bool))


@given(seeds, slide_mpps)
def test_plan_tiles_gives_same_grid_in_microns_at_any_mpp(seed, mpp):
    mask = generate_block_mask(seed)
    plan, reference = (plan_mask_tiles(mask, value, TilingConfig()) for value in (mpp, 0.5))
    assert plan.side * mpp == pytest.approx(128)
    assert plan.coords * mpp == pytest.approx(reference.coords * 0.5, abs=mpp / 2 + 1e-6)
    assert plan.tissue == pytest.approx(reference.tissue, abs=1e-4)


@given(seeds)
def test_plan_tiles_keeps_tiles_with_a_tenth_of_tissue(seed):
    mask = generate_block_mask(seed)
    plan = plan_mask_tiles(mask, 0.5, TilingConfig())
    fractions = {
        (16 * x, 16 * y): mask[y : y + 16, x : x + 16].sum() / 256
        for y in range(0, 63, 16)
        for x in range(0, 91, 16)
    }
    expected = {corner: fraction for corner, fraction in fractions.items() if fraction >= 0.1}
    assert list(map(tuple, plan.coords.tolist())) == list(expected)
    assert plan.tissue == pytest.approx(list(expected.values()))


@given(slide_mpps, st.integers(0, 300), st.integers(0, 300), st.integers(40, 400))
def test_plan_tiles_starts_at_origin_without_overlap(mpp, x, y, size):
    plan = plan_mask_tiles(np.ones((60, 80), bool), mpp, TilingConfig(size=size), (x, y))
    cells = (plan.coords - (x, y)) / plan.side
    assert cells == pytest.approx(cells.round(), abs=0.51 / plan.side)
    assert len(np.unique(cells.round(), axis=0)) == len(plan)
    assert plan.coords.min(axis=0).tolist() == [x, y]


def test_plan_tiles_starts_a_grid_at_each_scene():
    mask = np.ones((16, 46), bool)
    mask[:, 24:30] = False
    scenes = [Scene(x=0, y=0, width=384, height=256), Scene(x=480, y=0, width=256, height=256)]
    plan = plan_mask_tiles(mask, 0.5, TilingConfig(), scenes=scenes)
    assert plan.coords.tolist() == [[0, 0], [256, 0], [480, 0]]
    assert plan.tissue.tolist() == [1, 0.5, 1]


@given(st.integers(10, 200), st.integers(10, 200))
def test_plan_tiles_centres_mosaic_grid(rows, columns):
    plan = plan_mask_tiles(np.ones((rows, columns), bool), 2, TilingConfig(2, 224, mosaic=True))
    assert plan.coords[0].tolist() == [-(-4 * columns % 224 // 2), -(-4 * rows % 224 // 2)]
    assert len(plan) == math.ceil(4 * rows / 224) * math.ceil(4 * columns / 224)


def test_plan_tiles_rejects_coarse_slide_naming_both_scales():
    with pytest.raises(SlideError, match=r"0\.97 um per pixel.* at 0\.5"):
        plan_mask_tiles(generate_block_mask(0), 0.97, TilingConfig())


def test_plan_tiles_rejects_too_many_tiles():
    with pytest.raises(SlideError, match="over the limit of 4,000,000"):
        plan_mask_tiles(np.ones((1000, 1000), bool), 0.1, TilingConfig(0.1, 16))


@pytest.mark.parametrize("values", [{"mpp": 0}, {"mpp": math.nan}, {"size": 0}, {"size": 10**6}])
def test_tiling_config_rejects_value_out_of_range(values):
    [(name, value)] = values.items()
    with pytest.raises(SettingsError, match=f"--tile-{name} .* got {value}"):
        TilingConfig(**values)

from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import percentileofscore

from gleason.reports.figures.geometry import Box
from gleason.reports.figures.layers import OPACITY, build_layers, compute_percentiles
from gleason.reports.figures.legend import NOT_SCORED_COLOUR, PATTERN_COLOURS
from gleason.reports.figures.tissue_mask import compute_tissue_mask
from gleason.results import TileMaps
from gleason.slides.tiling.unassessed import UnassessedCause
from tests.helpers.graded import make_pattern_maps

GLASS, STROMA = (245, 245, 245), (232, 170, 200)
GRID = np.array([(256 * x, 256 * y) for y in range(8) for x in range(8)])


def build_row_layer(values, name="attention"):
    coords = np.array([(64 * index, 0) for index in range(len(values))])
    return build_layers(TileMaps(coords, 64, {name: np.array(values, np.float32)}))[0]


def paint_rgba(layer, box, size):
    return np.asarray(layer.paint(box, size).convert("RGBA"))


def test_compute_percentiles_matches_scipy():
    values = np.array([3, 1e-9, 3, 7e5, -2], np.float32)
    assert compute_percentiles(values) == pytest.approx(percentileofscore(values, values, "mean"))


def test_attention_layer_ranks_scored_tiles_and_greys_the_rest():
    layer = build_row_layer([1, 1, 1, np.nan, np.nan, 5, 5, 5])
    image = layer.paint(Box(0, 0, 512, 64), (512, 64))
    assert (image.getpixel((96, 32)), image.getpixel((416, 32))) == (1 + 25, 1 + 75)
    assert image.convert("RGB").getpixel((256, 32)) == NOT_SCORED_COLOUR


def test_flat_attention_has_no_highlight():
    assert build_row_layer([0.2] * 30).trace_highlights() == []


def test_benign_pattern_layer_is_blank():
    (layer,) = build_layers(make_pattern_maps([(0, 0), (256, 0)], [0, 0]))
    assert layer.paint(Box(0, 0, 512, 256), (64, 32)).getbbox() is None


def test_tumour_layer_has_fixed_scale_and_is_blank_under_ten_percent():
    layer = build_row_layer(np.repeat([0.01, 0.08, 0.3], 3), "tumour")
    image = layer.paint(Box(0, 0, 576, 64), (576, 64))
    assert [image.getpixel((x, 32)) for x in (96, 288, 480)] == [0, 0, 1 + 30]


def test_pattern_layer_decides_cancer_before_pattern():
    patterns = np.array([[0.4, 0.15, 0.25, 0.2]], np.float32)
    (layer,) = build_layers(TileMaps(np.zeros((1, 2), int), 256, patterns=patterns))
    assert tuple(paint_rgba(layer, Box(0, 0, 256, 256), (32, 32))[16, 16, :3]) == PATTERN_COLOURS[4]


@given(st.integers(-30, 70), st.integers(-30, 70), st.integers(1, 3), st.integers(1, 3))
def test_paint_shows_each_cell_at_its_position(x, y, row_count, column_count):
    values = np.arange(row_count * column_count, dtype=np.float32).reshape(1, row_count, -1)
    (layer,) = build_layers(TileMaps(np.array([(x, y)]), 72, {"gate": values}))
    box = Box(-40.3, -35.1, 200, 200)
    painted = np.asarray(layer.paint(box, (400, 400)))
    rows = (2 * (y + 72 * (np.arange(row_count) + 0.5) / row_count - box.y)).astype(int)
    columns = (2 * (x + 72 * (np.arange(column_count) + 0.5) / column_count - box.x)).astype(int)
    at_centres = painted[np.ix_(rows, columns)].ravel().astype(int)
    assert at_centres.all()
    assert (np.diff(at_centres) > 0).all()


def test_paint_leaves_no_gaps_between_tiles_of_fractional_side():
    coords = [(round(263.4 * index), 0) for index in range(8)]
    (layer,) = build_layers(make_pattern_maps(coords, [1] * 8, side=263.4))
    assert np.all(layer.paint(Box(60, 130, 1980, 4), (1980, 4)))


def test_paint_clips_every_layer_to_tissue():
    overview = np.full((128, 128, 3), GLASS, np.uint8)
    cv2.circle(overview, (64, 64), 50, STROMA, -1)
    is_tissue = overview[..., 1] < 200
    coords = GRID[is_tissue.reshape(8, 16, 8, 16).mean((1, 3)).ravel() >= 0.1]
    maps = make_pattern_maps(coords, [2] * len(coords))
    maps = replace(maps, layers={"attention": np.ones(len(coords), np.float32)})
    maps = replace(maps, tissue_mask=compute_tissue_mask(maps, overview, 16))
    for layer in build_layers(TileMaps.from_arrays(maps.to_arrays())):
        is_painted = np.asarray(layer.paint(Box(0, 0, 2048, 2048), (128, 128))) > 0
        assert (is_painted & is_tissue).sum() > 0.94 * (is_painted | is_tissue).sum()


@pytest.mark.parametrize(
    ("tissue_end", "visible_width"), [(66, 32), (64, 256)], ids=["sliver", "invisible"]
)
def test_clipping_never_hides_tumour_tile(tissue_end, visible_width):
    overview = np.full((128, 128, 3), GLASS, np.uint8)
    overview[:, :tissue_end] = STROMA
    coords = GRID[GRID[:, 0] <= 1024]
    maps = make_pattern_maps(coords, 3 * (coords == (1024, 768)).all(1))
    (layer,) = build_layers(replace(maps, tissue_mask=compute_tissue_mask(maps, overview, 16)))
    assert (np.asarray(layer.paint(Box(1024, 768, visible_width, 256), (32, 32))) > 0).mean() > 0.4


@pytest.mark.parametrize("cause", UnassessedCause)
@pytest.mark.parametrize("has_maps", [True, False])
def test_every_layer_hatches_unassessed_tissue(cause, has_maps):
    maps = TileMaps(GRID[:2], 256, unassessed_regions=np.array([(256, 0, 256, 256, cause)]))
    if has_maps:
        patterns = make_pattern_maps(GRID[:2], [0, 0]).patterns
        maps = replace(maps, patterns=patterns, layers={"tumour": np.zeros(2, np.float32)})
    layers = build_layers(maps)
    assert len(layers) == (2 if has_maps else 1)
    for layer in layers:
        is_painted = paint_rgba(layer, Box(0, 0, 512, 256), (128, 64))[..., 3] > 0
        assert not is_painted[:, :62].any()
        assert 0.3 < is_painted[:, 64:].mean() < 0.5
        assert layer.keys[-1].label.startswith("Not assessed")


def test_excluded_focus_is_outlined_but_not_filled():
    maps = replace(make_pattern_maps(GRID[:3], [1, 0, 1]), excluded=np.r_[False, False, True])
    (layer,) = build_layers(maps)
    painted = np.asarray(layer.paint(Box(0, 0, 768, 256), (192, 64)))
    assert painted[32, 32]
    assert not painted[32, 160]
    assert painted[:, 128:].any()


# Machado, Oliveira and Fernandes's matrices for linear RGB, at full severity.
VISION_MATRICES = {
    "normal": np.eye(3),
    "protan": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deutan": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritan": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}


@pytest.mark.parametrize("vision", VISION_MATRICES)
@pytest.mark.parametrize("tissue", [STROMA, (190, 130, 180)], ids=["stroma", "glands"])
def test_pattern_colours_are_distinct_for_colour_blind_readers(vision, tissue):
    painted = OPACITY * np.array([*PATTERN_COLOURS.values()]) + (1 - OPACITY) * np.array(tissue)
    linear = (np.vstack([painted, tissue]) / 255) ** 2.2
    perceived = (linear @ np.transpose(VISION_MATRICES[vision])).clip(0, 1)
    lab = cv2.cvtColor(perceived[None].astype(np.float32), cv2.COLOR_LRGB2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 15

from dataclasses import replace

import numpy as np
import pytest

from gleason.pathology.measurement import analyse_patterns
from gleason.reports.figures.hotspots import select_hotspots
from gleason.reports.figures.layers import build_layers
from gleason.reports.figures.tissue import SlideView, draw_tissue
from gleason.reports.figures.tissue_mask import compute_tissue_mask
from gleason.slides.tiling.unassessed import UnassessedCause
from tests.helpers.browser import decode_image
from tests.helpers.graded import get_mask_bounds, make_pattern_maps

NO_IMAGE = SlideView(None, 1, 0.5)


@pytest.mark.parametrize("direction", [(1, 0), (0, 1), (1, 1), (-1, 1)])
def test_draw_tissue_aligns_marker_map_and_scale_bar_on_rotated_core(direction):
    coords = 8192 + 256 * np.arange(30)[:, None] * direction
    maps = make_pattern_maps(coords, [0] * 27 + [2, 0, 0])
    overview = np.full((1100, 1100, 3), 255, np.uint8)
    x, y = coords[27] // 16
    overview[y : y + 16, x : x + 16] = 0
    maps = replace(maps, tissue_mask=compute_tissue_mask(maps, overview, 16))
    (layer,) = build_layers(maps)
    figure = draw_tissue(
        SlideView(overview, 16, 0.5), None, maps, layer, select_hotspots(maps, layer)
    )

    plain, mapped = decode_image(figure.plain), decode_image(figure.mapped)
    height, width = plain.shape[:2]
    is_dark, is_painted = plain[..., 1] < 128, mapped[..., 0] > mapped[..., 2] + 60
    assert width > 8 * height
    assert get_mask_bounds(is_painted) == pytest.approx(get_mask_bounds(is_dark), abs=6)
    centre = get_mask_bounds(is_dark).reshape(2, 2).mean(0)
    assert centre == pytest.approx(np.multiply(figure.markers[0], (width, height)), abs=1)
    microns_per_pixel = figure.scale_bar.microns / (figure.scale_bar.fraction * width)
    assert np.sqrt(is_dark.sum()) * microns_per_pixel == pytest.approx(128, abs=4)


def test_draw_tissue_draws_tumour_length_to_scale():
    cells = np.array([(x, y) for y in range(60) for x in range(4)])
    maps = make_pattern_maps(cells * 256, (cells[:, 1] >= 10) & (cells[:, 1] < 35))
    analysis = analyse_patterns(
        maps.patterns,
        cells=cells,
        tissue=None,
        tile_mm=0.128,
        grade=1,
        specimen="biopsy",
        minimum_area=1,
    )
    maps, pieces = analysis.annotate_maps(maps), analysis.measurements.pieces
    figure = draw_tissue(NO_IMAGE, None, maps, build_layers(maps)[0], [], pieces)
    mapped = decode_image(figure.mapped)
    tick_columns = np.flatnonzero((mapped.max(2) < 80).sum(0) > 15)
    microns_per_pixel = figure.scale_bar.microns / (figure.scale_bar.fraction * mapped.shape[1])
    assert np.ptp(tick_columns) * microns_per_pixel == pytest.approx(25 * 128, abs=30)
    assert [label.text for label in figure.length_labels] == ["3.2 mm"]


def test_draw_tissue_frames_unassessed_tissue_beyond_tiles():
    unreadable = np.array([(2560, 0, 2560, 256, UnassessedCause.UNREADABLE)], np.int32)
    maps = make_pattern_maps([(256 * x, 0) for x in range(10)], [0] * 10)
    maps = replace(maps, unassessed_regions=unreadable)
    mapped = decode_image(draw_tissue(NO_IMAGE, None, maps, build_layers(maps)[0], []).mapped)
    left, _, right, _ = get_mask_bounds(mapped.max(2) < 150) / mapped.shape[1]
    assert (left, right) == pytest.approx((0.5, 0.97), abs=0.01)

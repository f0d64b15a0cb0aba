import numpy as np
import pytest

from gleason.reports.figures.heatmap import LEGEND_HEIGHT, draw_outlined_heatmap
from gleason.reports.pages.slide import write_slide_report
from gleason.reports.paths import get_slide_directory
from gleason.results import TileMaps
from tests.helpers.browser import decode_image
from tests.helpers.graded import (
    CARD,
    LARGE_SIZE,
    MARKER,
    MARKER_SIDE,
    get_mask_bounds,
    make_grade,
    make_pattern_maps,
    write_large_slide,
)


def test_heatmap_aligns_mosaic_cell_with_marker_in_far_corner(tmp_path):
    values = np.zeros((2, 7, 7), np.float32)
    values[1, 6, 5] = 1
    coords = np.array([(-300, -200), np.subtract(MARKER, (5 * MARKER_SIDE, 6 * MARKER_SIDE))])
    maps = TileMaps(coords, 7 * MARKER_SIDE, {"activation": values, "gate": -values})
    view = write_large_slide(tmp_path / "large.tiff")
    write_slide_report(tmp_path, make_grade("large", 3), CARD, maps, view)

    directory = tmp_path / get_slide_directory("large")
    highest, lowest = (
        decode_image((directory / f"heatmap-{name}.jpg").read_bytes())[:-LEGEND_HEIGHT]
        for name in maps.layers
    )
    corners = np.add(MARKER * 2, (0, 0, MARKER_SIDE, MARKER_SIDE))
    expected = corners * highest.shape[1] / LARGE_SIZE[0]
    is_marker = highest.sum(2) < 400
    assert get_mask_bounds(is_marker) == pytest.approx(expected, abs=1.5)
    assert np.median(highest[is_marker, 1]) > np.median(lowest[is_marker, 1]) + 50


def test_draw_outlined_heatmap_outlines_annotation_not_map():
    overview, cancer = np.full((512, 1024, 3), 255, np.uint8), np.zeros((512, 1024), bool)
    cancer[300:400, 700:900] = True
    maps = make_pattern_maps([(1600, 800)], [2], side=512)
    image = draw_outlined_heatmap(overview, 16, maps, cancer)
    red, green, blue = decode_image(image)[:-LEGEND_HEIGHT].transpose(2, 0, 1)
    assert get_mask_bounds(green > red + 25) == pytest.approx([700, 300, 900, 400], abs=3)
    assert get_mask_bounds(red > blue + 60) == pytest.approx([100, 50, 132, 82], abs=1)

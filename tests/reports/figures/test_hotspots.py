from dataclasses import replace

import numpy as np

from gleason.reports.figures.hotspots import select_hotspots
from gleason.reports.figures.layers import build_layers
from gleason.results import TileMaps
from tests.helpers.graded import make_grade, make_pattern_maps

ROW = [(256 * index, 0) for index in range(30)]


def select(maps, *overview_and_downsample, grade=None):
    return select_hotspots(maps, build_layers(maps)[0], *overview_and_downsample, grade=grade)


def test_select_hotspots_puts_highest_pattern_first():
    hotspots = select(make_pattern_maps(ROW, [1] * 29 + [3]))
    assert [hotspot.label for hotspot in hotspots] == ["Pattern 5 (85%)", *["Pattern 3 (85%)"] * 5]
    assert hotspots[0][:3] == (29.5 * 256, 128, 256)


def test_select_hotspots_prefers_tile_full_of_tissue():
    overview = np.full((16, 480, 3), 245, np.uint8)
    overview[:4], overview[:, 112:128] = (200, 120, 180), (200, 120, 180)
    assert select(make_pattern_maps(ROW, [2] * 30), overview, 16)[0].x == 7.5 * 256


def test_select_hotspots_labels_excluded_focus_and_ranks_it_last():
    maps = replace(make_pattern_maps(ROW[:5], [2, 0, 0, 2, 2]), excluded=np.arange(5) == 0)
    labels = [hotspot.label for hotspot in select(maps)]
    assert labels == ["Pattern 4 (85%)", "Pattern 4 (85%), not counted"]


def test_select_hotspots_shows_all_suspicious_tiles_of_benign_slide():
    risks = np.full(30, 0.02, np.float32)
    risks[10:18] = [0.2, 0.45, 0.96, 0.4, 0.3, 0.35, 0.15, 0.12]
    maps = TileMaps(np.array(ROW), 256, patterns=np.c_[1 - risks, risks, 0 * risks, 0 * risks])
    hotspots = select(maps, grade=make_grade("a", 0, review_reasons=("tumour tiles",)))
    assert [hotspot.x // 256 for hotspot in hotspots] == [12, 11, 13, 15, 14, 10, 16, 17]
    assert [h.label for h in hotspots[:2]] == ["Pattern 3 (96%)", "Suspicious (45% cancer)"]


def test_select_hotspots_gives_no_probabilities_out_of_distribution():
    maps = make_pattern_maps(ROW[:3], [2, 0, 0])
    hotspots = select(maps, grade=make_grade("skin", 0, out_of_distribution=True))
    assert {h.label for h in hotspots} == {"Suggested pattern 4", "No pattern suggested"}


def test_select_hotspots_skips_neighbours_unless_benign_slide_is_flagged():
    values = np.array([9, 8, 1, np.nan, np.nan, 2], np.float32)
    maps = TileMaps(np.array(ROW[:6]), 256, {"attention": values})
    assert [hotspot.x // 256 for hotspot in select(maps)] == [0, 5, 2]
    flagged = make_grade("a", 0, review_reasons=("may be cancer",))
    assert [hotspot.x // 256 for hotspot in select(maps, grade=flagged)] == [0, 1, 5, 2]


def test_select_hotspots_centres_mosaic_tile_on_highest_cell():
    values = np.zeros((1, 7, 7), np.float32)
    values[0, 1, 5] = 1
    (hotspot,) = select(TileMaps(np.array([(-70, 700)]), 700, {"activation": values}))
    assert hotspot[:3] == (480, 850, 100)


def test_select_hotspots_avoids_glass_in_mosaic_tile():
    maps = TileMaps(np.array([[0, 0]]), 100, {"activation": np.float32([[[9, 1], [0, 0]]])})
    overview = np.full((10, 10, 3), 245, np.uint8)
    overview[:, 5:] = (220, 140, 190)
    (hotspot,) = select(maps, overview, 10)
    assert (hotspot.x, hotspot.y) == (75, 25)

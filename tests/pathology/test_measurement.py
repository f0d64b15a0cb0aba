import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.pathology.measurement import (
    MISMATCHED_SECTIONS_REASON,
    analyse_patterns,
    compute_candidate_areas,
    fit_minimum_area,
)
from gleason.results import Measurements, PieceMeasurement, SlideGrade, TileMaps


def make_core(benign=0, three=0, four=0, five=0):
    """Return the pattern map of a core with these tile counts, one class after another."""
    return np.eye(4)[np.repeat(np.arange(4), [benign, three, four, five])]


def get_cells(patterns):
    """Lay the tiles out in rows of four."""
    return np.c_[np.arange(len(patterns)) % 4, np.arange(len(patterns)) // 4]


def analyse(patterns, grade, **changes):
    options = {"cells": get_cells(patterns), "tissue": None, "tile_mm": 0.125, "minimum_area": 2}
    return analyse_patterns(patterns, grade=grade, **options | {"specimen": "biopsy"} | changes)


def test_analyse_patterns_scores_and_measures_core():
    analysis = analyse(make_core(120, 60, 20), 2)
    assert (str(analysis.score), analysis.review_reasons) == ("3+4", ())
    *values, pieces = vars(analysis.measurements).values()
    assert values == pytest.approx([40, 25, 2.5, 6.25, 60 / 64, 20 / 64, 0], abs=0.01)
    assert pieces == (PieceMeasurement(6.25, 2.5, counted=True),)


def test_analyse_patterns_scores_minor_pattern5_by_specimen():
    patterns = make_core(100, 60, 37, 3)
    biopsy, gland = analyse(patterns, 4), analyse(patterns, 2, specimen="prostatectomy")
    assert (str(biopsy.score), str(gland.score)) == ("3+5", "3+4")
    assert biopsy.review_reasons == gland.review_reasons == ()
    assert (gland.measurements.tumour_percent, gland.measurements.tumour_mm) == (50, None)


def test_analyse_patterns_flags_trace_of_higher_pattern_without_scoring_it():
    analysis = analyse(make_core(40, 39, 0, 1), 1)
    assert str(analysis.score) == "3+3"
    assert "pattern 5" in analysis.review_reasons[0]


def test_analyse_patterns_excludes_small_focus_but_keeps_model_values():
    patterns = make_core(40, 40).astype(np.float32)
    patterns[20] = (0.04, 0.96, 0, 0)
    analysis = analyse(patterns, 1)
    assert analysis.measurements.tumour_mm == pytest.approx(1.25, abs=0.01)
    maps = analysis.annotate_maps(TileMaps(get_cells(patterns) * 256, 256, patterns=patterns))
    assert np.flatnonzero(maps.excluded).tolist() == [20]
    assert maps.patterns[20, 1] == pytest.approx(0.96)
    x, y, _, is_tumour = maps.centre_lines.T
    assert x == pytest.approx(512, abs=2)
    ends = np.r_[y[:-1][is_tumour[:-1] > 0], y[1:][is_tumour[:-1] > 0]]
    assert (ends.min(), ends.max()) == pytest.approx((2560, 5120), abs=3)


def test_analyse_patterns_flags_tumour_tiles_on_benign_slide():
    analysis = analyse(make_core(76, 4), 0)
    assert analysis.measurements.tumour_percent == 0
    assert "look like tumour" in analysis.review_reasons[0]
    assert analyse(make_core(80), 0).review_reasons == ()


def test_analyse_patterns_leaves_extent_undefined_for_cancer_with_blank_map():
    analysis = analyse(make_core(80), 3)
    assert analysis.measurements.tumour_percent is None
    assert "too little tumour" in analysis.review_reasons[0]


def test_analyse_patterns_leaves_extent_undefined_without_benign_class():
    analysis = analyse(make_core(0, 30, 10), 2)
    measurements = analysis.measurements
    assert (measurements.tumour_percent, measurements.tumour_mm) == (None, None)
    assert (measurements.pattern4_percent, measurements.pieces[0].tumour_mm) == (25, None)
    assert not analysis.centre_lines[:, 3].any()


@pytest.mark.parametrize("changes", [{"cells": None}, {}], ids=["no positions", "positions"])
def test_analyse_patterns_gives_no_millimetres_without_scale(changes):
    measurements = analyse(make_core(30, 10), 1, tile_mm=None, **changes).measurements
    assert measurements == Measurements(tumour_percent=25, pattern4_percent=0)


@pytest.mark.parametrize("stride", [1, 0.75, 0.5, 0.25, 2])
def test_analyse_patterns_measures_same_tumour_at_any_stride(stride):
    x, y = np.meshgrid(np.arange(0, 6, stride), np.arange(0, 60, stride))
    patterns = np.eye(4)[2 * ((y.ravel() >= 12) & (y.ravel() < 36))]
    cells = np.c_[x.ravel(), y.ravel()]
    measurements = analyse(patterns, 4, cells=cells, stride=stride).measurements
    assert measurements.pattern4_mm2 == pytest.approx(0.75 * 3)
    assert (measurements.tumour_mm, measurements.tissue_mm) == pytest.approx((3, 7.5), abs=0.01)


def test_analyse_patterns_reports_and_flags_different_cores_side_by_side():
    cancer, benign = make_core(80, 80), make_core(168)
    cells = np.r_[get_cells(cancer), get_cells(benign) + np.array([12, 0])]
    analysis = analyse(np.r_[cancer, benign], 1, cells=cells)
    assert analysis.review_reasons == (MISMATCHED_SECTIONS_REASON,)
    row = SlideGrade("s", "ok", isup_grade=1, measurements=analysis.measurements).to_row()
    assert row["pieces"] == "0.00 of 5.25 mm (not counted); 2.50 of 5.00 mm"
    assert (row["tumour_mm"], row["tissue_mm"]) == (2.5, 5)


@given(st.integers(0, 99), st.integers(1, 60), st.integers(0, 5))
def test_analyse_patterns_score_never_contradicts_grade(seed, tile_count, grade):
    analysis = analyse(np.random.default_rng(seed).dirichlet([0.5] * 4, tile_count), grade)
    assert analysis.score.grade == grade
    assert (analysis.measurements.tumour_mm or 0) <= analysis.measurements.tissue_mm + 1e-9


def test_fit_minimum_area_chooses_smallest_area_that_removes_false_tiles():
    maps = {1: make_core(40, 40, 0, 3), 2: make_core(40, 40, 6), 0: make_core(80, 2)}
    summaries = [
        compute_candidate_areas(patterns, get_cells(patterns), None) for patterns in maps.values()
    ]
    assert fit_minimum_area(summaries, list(maps), "biopsy") == 3

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from gleason.reports.exports.tiles import write_regions, write_tile_table
from gleason.reports.figures.layers import build_layers
from gleason.results import TileMaps
from gleason.slides.scene import Scene
from gleason.slides.tiling.unassessed import UnassessedCause
from tests.helpers.graded import make_pattern_maps

WHOLE_SLIDE = Scene(x=0, y=0, width=10**5, height=10**5)


def export_features(directory, maps, scenes=(WHOLE_SLIDE,)):
    """Return each file's features as (properties, geometry), by the file's name."""
    paths = write_regions(directory / "regions.geojson", maps, build_layers(maps)[0], scenes)
    return {
        path.name: [
            (feature["properties"], shapely.geometry.shape(feature["geometry"]))
            for feature in json.loads(path.read_text())["features"]
        ]
        for path in paths
    }


def export_outlines(directory, maps, scene=WHOLE_SLIDE):
    features = export_features(directory, maps, [scene])["regions.geojson"]
    return {properties["classification"]["name"]: outline for properties, outline in features}


def test_write_regions_gives_smooth_ring_relative_to_qupath_origin(tmp_path):
    coords = [(1000 + 256 * x, 2000 + 256 * y) for y in range(3) for x in range(3)]
    maps = make_pattern_maps(coords, [1, 1, 1, 1, 3, 1, 1, 1, 1])
    outlines = export_outlines(tmp_path, maps, replace(WHOLE_SLIDE, qupath_origin=(1000, 500)))
    centre, ring = outlines["Pattern 5"], outlines["Pattern 3"]
    assert centre.centroid.coords[0] == pytest.approx((384, 1884), abs=3)
    assert 4 * np.pi * centre.area / centre.length**2 > 0.95  # A square gives 0.79.
    assert [len(polygon.interiors) for polygon in ring.geoms] == [1]
    assert ring.bounds == pytest.approx((0, 1500, 768, 2268), abs=10)
    assert ring.intersection(centre).area < 0.02 * centre.area


@given(
    tiles=st.dictionaries(
        st.tuples(st.integers(-5, 5), st.integers(-5, 5)), st.integers(0, 3), min_size=1
    ),
    side=st.sampled_from([256, 263.4]),
)
def test_write_regions_puts_each_tile_centre_in_its_own_class(tmp_path_factory, tiles, side):
    coords = np.rint(np.array(list(tiles)) * side).astype(int)
    classes = np.array(list(tiles.values()))
    maps = make_pattern_maps(coords, classes, side)
    outlines = export_outlines(tmp_path_factory.getbasetemp(), maps)
    assert set(outlines) == {f"Pattern {column + 2}" for column in classes if column}
    for name, outline in outlines.items():
        assert outline.is_valid
        is_inside = shapely.contains_xy(outline, *(coords + side / 2).T)
        assert is_inside.tolist() == (classes == int(name[-1]) - 2).tolist()


@pytest.mark.parametrize("stride", [256, 128, 64])
def test_write_regions_gives_same_area_for_overlapping_tiles(tmp_path, stride):
    corners = np.arange(-128 + stride // 2, 2432, stride)
    coords = np.stack(np.meshgrid(corners, corners), -1).reshape(-1, 2)
    is_tumour = ((coords + 128 > 512) & (coords + 128 < 2048)).all(1)
    outline = export_outlines(tmp_path, make_pattern_maps(coords, 2 * is_tumour))["Pattern 4"]
    assert outline.bounds == pytest.approx((512, 512, 2048, 2048), abs=10)


def test_write_regions_exports_excluded_focus_and_unassessed_tissue(tmp_path):
    maps = replace(
        make_pattern_maps([(256 * x, 0) for x in range(6)], [2, 2, 2, 0, 0, 2]),
        excluded=np.arange(6) == 5,
        unassessed_regions=np.array([(0, 256, 512, 256, UnassessedCause.UNREADABLE)], np.int32),
    )
    counted, focus, unassessed = export_features(tmp_path, maps)["regions.geojson"]
    assert [properties["excluded"] for properties, _ in (counted, focus)] == [False, True]
    assert focus[0]["classification"]["name"] == "Pattern 4"
    assert focus[0]["measurements"]["Mean p_pattern4"] == 0.85
    assert focus[1].contains(shapely.Point(5.5 * 256, 128))
    assert unassessed[0]["name"] == "Not assessed (unreadable)"
    assert unassessed[1].bounds == pytest.approx((0, 256, 512, 512), abs=1)


def test_write_regions_gives_each_scene_its_own_file_and_coordinates(tmp_path):
    scenes = [
        Scene(x=0, y=0, width=1024, height=1024),
        Scene(x=4096, y=0, width=1024, height=1024, qupath_origin=(4096, 0), qupath_scale=2),
    ]
    maps = make_pattern_maps([(256, 512), (4096 + 512, 256)], [1, 3])
    files = export_features(tmp_path, maps, scenes)
    ((first, first_outline),) = files["regions.scene1.geojson"]
    ((second, second_outline),) = files["regions.scene2.geojson"]
    assert [p["classification"]["name"] for p in (first, second)] == ["Pattern 3", "Pattern 5"]
    assert first_outline.centroid.coords[0] == pytest.approx((384, 640), abs=3)
    assert second_outline.centroid.coords[0] == pytest.approx((1280, 768), abs=6)


def test_write_regions_outlines_highest_activation_cell(tmp_path):
    values = np.zeros((1, 7, 7), np.float32)
    values[0, 1, 5] = 1
    outlines = export_outlines(
        tmp_path, TileMaps(np.array([(-70, 700)]), 700, {"activation": values})
    )
    assert outlines["High class activation"].bounds == pytest.approx((430, 800, 530, 900), abs=12)


def test_write_tile_table_keeps_model_values_and_marks_excluded_tiles(tmp_path):
    layers = {
        "attention": np.array([1e-7, np.nan], np.float32),
        "gate": np.arange(8, dtype=np.float32).reshape(2, 2, 2),
    }
    maps = make_pattern_maps([(-5, 0), (9, 3)], [0, 2])
    write_tile_table(tmp_path / "t.csv", replace(maps, layers=layers, excluded=np.r_[False, True]))
    first, second = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert (first["x"], float(first["attention"]), second["attention"]) == ("-5", 1e-7, "")
    assert (float(second["gate_mean"]), float(second["gate_max"])) == (5.5, 7)
    assert float(second["p_pattern4"]) == pytest.approx(0.85)
    assert (first["excluded"], second["excluded"]) == ("False", "True")

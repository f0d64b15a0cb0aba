import json
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gleason.errors import SlideError
from gleason.slides.annotations.geojson import read_polygons, read_region_mask
from gleason.slides.discovery import SlideSource
from gleason.slides.opening import open_slide
from gleason.slides.scene import Scene
from tests.helpers.images import (
    draw_core,
    draw_stained_image,
    make_feature,
    make_ring,
    open_test_slide,
    write_geojson,
    write_ome,
    write_sparse,
)

SCENE = Scene(x=0, y=0, width=100, height=100)
SQUARE = make_ring(10, 10, 30, 30)


def read_test_region(path):
    return read_region_mask(path, [SCENE], (100, 100), 1)


def test_region_excludes_holes_and_ignored_outlines(tmp_path):
    path = write_geojson(
        tmp_path / "a.geojson",
        make_feature(make_ring(60, 60, 80, 80), name="Ignore*"),
        make_feature(make_ring(10, 10, 90, 90), make_ring(20, 20, 40, 40)),
    )
    diagonal = read_test_region(path).diagonal()
    assert diagonal[[5, 15, 30, 50, 70, 85, 95]].tolist() == [0, 1, 0, 1, 0, 1, 0]


def test_read_polygons_accepts_older_export_and_adds_qupath_origin(tmp_path):
    feature = {
        "type": "Feature",
        "geometry": {"type": "MultiPolygon", "coordinates": [[make_ring(0, 0, 9, 9)]] * 2},
        "properties": {"classification": {"name": "Tumor", "colorRGB": -3670016}},
    }
    point = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}}
    (tmp_path / "a.json").write_text(json.dumps([feature, point]), "utf-8-sig")
    polygons = read_polygons(tmp_path / "a.json", replace(SCENE, qupath_origin=(100, 0)))
    assert [(polygon.name, polygon.area) for polygon in polygons] == [("Tumor", 81)] * 2
    assert polygons[0].rings[0].min(axis=0).tolist() == [100, 0]


@pytest.mark.parametrize(
    "detection",
    [
        *(make_feature(SQUARE, objectType=name) for name in ("tile", "detection", "cell")),
        make_feature(SQUARE, object_type="tile"),
        make_feature(SQUARE) | {"id": "PathDetectionObject"},
    ],
)
def test_read_polygons_ignores_detections(tmp_path, detection):
    child = make_feature(SQUARE, classification={"names": ["Gleason 4", "Fused"]})
    annotation = make_feature(SQUARE, name="Tumor", childObjects=[child, detection])
    path = write_geojson(tmp_path / "a.geojson", detection, annotation)
    assert [polygon.name for polygon in read_polygons(path, SCENE)] == ["Tumor", "Gleason 4: Fused"]
    with pytest.raises(SlideError, match="no annotation"):
        read_polygons(write_geojson(path, detection), SCENE)


def test_sparse_tiff_has_no_qupath_offset(tmp_path):
    with open_test_slide(write_sparse(tmp_path / "a.tif", draw_core())) as slide:
        assert slide.origin == (256, 256)
    path = write_geojson(tmp_path / "a.geojson", make_feature(make_ring(300, 400, 500, 600)))
    rows, columns = np.nonzero(read_region_mask(path, slide.scenes, (1024, 2048), 1))
    assert (columns.mean(), rows.mean()) == pytest.approx((400, 500), abs=1)


def test_region_files_apply_to_their_own_scenes(tmp_path):
    images = [(draw_stained_image(100, 100, seed=seed), None, 0.5) for seed in range(3)]
    slide_path = write_ome(tmp_path / "a.ome.tif", *images)
    path = write_geojson(tmp_path / "a.scene1.geojson")
    write_geojson(tmp_path / "a.scene3.geojson", make_feature(make_ring(50, 0, 9000, 9000)))
    with open_slide(SlideSource("a", slide_path, (slide_path,), region=path)) as slide:
        assert slide.warnings == ("scene 2 has no file under --regions and was read whole",)
    region = read_region_mask(path, slide.scenes, slide.size[::-1], 1)
    areas = [region[scene.y :, scene.x :][:100, :100].sum() for scene in slide.scenes]
    assert areas == pytest.approx([0, 10_000, 5000], abs=100)
    assert region.sum() == sum(areas)


@pytest.mark.parametrize(
    ("name", "message"), [("a.geojson", r"a\.scene1\.geojson"), ("a.scene3.json", "last scene")]
)
def test_region_file_must_name_an_existing_scene(tmp_path, name, message):
    path = write_geojson(tmp_path / name, make_feature(SQUARE))
    with pytest.raises(SlideError, match=message):
        read_region_mask(path, [SCENE, SCENE], (100, 100), 1)


def test_region_outside_slide_is_rejected(tmp_path):
    path = write_geojson(tmp_path / "a.geojson", make_feature(make_ring(500, 500, 600, 600)))
    with pytest.raises(SlideError, match="no part of the slide"):
        read_test_region(path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{}",
        "[" * 100_000,
        *(json.dumps(make_feature(make_ring(0, 0, x, 9))) for x in (np.nan, 10**400)),
    ],
    ids=range(5),
)
def test_invalid_geojson_is_rejected_by_name(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(SlideError, match=r"^a\.geojson: the file is not valid"):
        read_test_region(tmp_path / "a.geojson")


@given(*[st.integers(0, 45)] * 2, *[st.integers(5, 50)] * 2)
def test_region_matches_any_rectangle_within_one_pixel(tmp_path_factory, x, y, width, height):
    feature = make_feature(make_ring(x, y, x + width, y + height))
    region = read_test_region(write_geojson(tmp_path_factory.getbasetemp() / "box.json", feature))
    assert region[y : y + height, x : x + width].all()
    assert region.sum() <= (width + 1) * (height + 1)


TYPES = ["Feature", "FeatureCollection", "Polygon", "MultiPolygon", "GeometryCollection", "Point"]
KEYS = ["geometry", "features", "geometries", "coordinates", "properties", "classification", "name"]
NUMBERS = st.floats() | st.integers() | st.integers(-50, 150)
DOCUMENTS = st.recursive(
    st.none() | NUMBERS | st.text(max_size=3) | st.lists(st.tuples(NUMBERS, NUMBERS), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.builds(make_feature, inner)
        | st.fixed_dictionaries(
            {"type": st.sampled_from(TYPES)}, optional=dict.fromkeys(KEYS, inner)
        )
    ),
    max_leaves=8,
)


@given(DOCUMENTS)
@example(make_feature(SQUARE, classification={"names": [1]}))
def test_arbitrary_document_raises_only_slide_error(tmp_path_factory, document):
    path = tmp_path_factory.getbasetemp() / "any.geojson"
    path.write_text(json.dumps(document))
    with suppress(SlideError):
        read_test_region(path)

import json
import shutil

import h5py
import numpy as np
import pytest

import gleason
from gleason.errors import OutputError, SettingsError, SlideError
from gleason.features.io.loading import read_augmented_values, read_tiles
from gleason.features.io.store import FORMAT_VERSION
from gleason.slides.pyramid import write_pyramid
from tests.helpers.cohorts import read_rows, write_rows
from tests.helpers.feature_files import write_h5
from tests.helpers.images import draw_core


@pytest.fixture
def slides(synthetic_cohort, tmp_path):
    directory = tmp_path / "slides"
    directory.mkdir()
    for name in ("core00.tiff", "core01.tiff"):
        shutil.copy(synthetic_cohort / "slides" / name, directory)
    return directory


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def extract(slides, output):
    """Extracts pixels by default, which needs no encoder, and returns the summaries by id."""

    def run(inputs=slides, **options):
        summaries = gleason.extract(inputs, out=output, **{"encoder": "pixels"} | options)
        return {summary.slide_id: summary for summary in summaries}

    return run


def read_modification_times(directory):
    return {path.stem: path.stat().st_mtime_ns for path in directory.glob("*.h5")}


def read_statuses(directory):
    return {row["slide_id"]: row["status"] for row in read_rows(directory / "slides.csv")}


def write_region(path):
    ring = [[0, 0], [900, 0], [900, 2000], [0, 2000], [0, 0]]
    feature = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps([feature | {"properties": {}}]))
    return path


def test_extract_writes_row_for_every_input(extract, slides, output, tiny_encoder):
    write_pyramid(slides / "blank.tiff", np.full((600, 600, 3), 245, np.uint8), 0.5)
    (slides / "broken.svs").write_bytes(b"not a slide")
    summaries = extract(encoder=tiny_encoder)
    expected = {"blank": "no_tissue", "broken": "failed", "core00": "ok", "core01": "ok"}
    assert read_statuses(output) == expected
    with h5py.File(output / "core00.h5") as file:
        assert len(file["features"]) == len(file["coords"]) == summaries["core00"].tiles
        attributes = file["coords"].attrs
        assert (attributes["patch_size_level0"], attributes["target_magnification"]) == (256, 20)
    assert extract(slides / "core00.tiff", encoder=None)["core00"] == summaries["core00"]


def test_extract_repeats_only_missing_damaged_or_changed_slides(
    extract, synthetic_cohort, slides, output
):
    for name in ("core02.tiff", "core03.tiff", "core04.tiff"):
        shutil.copy(synthetic_cohort / "slides" / name, slides)
    summaries, before = extract(), read_modification_times(output)
    assert extract(encoder=None) == summaries
    assert read_modification_times(output) == before
    (output / "core01.h5").unlink()
    (output / "core02.h5").write_bytes((output / "core02.h5").read_bytes()[:3000])
    shutil.copy(slides / "core00.tiff", slides / "core03.tiff")
    (output / "core04.h5").write_bytes(b"unrecognisable")
    extract()
    after = read_modification_times(output)
    assert {slide_id for slide_id in before if after[slide_id] == before[slide_id]} == {"core00"}
    np.testing.assert_equal(*(read_tiles(output / f"core0{n}.h5").values for n in (0, 3)))
    assert [path.read_bytes() for path in output.glob("*.damaged")] == [b"unrecognisable"]


def test_extract_in_batches_gives_same_table_as_one_run(extract, slides, output, tmp_path):
    (slides / "core01.tiff").rename(slides / "=007.tiff")
    for name in ("=007.tiff", "core00.tiff", "core00.tiff"):
        assert len(extract(slides / name)) == 1
    gleason.extract(slides, out=tmp_path / "whole", encoder="pixels")
    assert (output / "slides.csv").read_bytes() == (tmp_path / "whole" / "slides.csv").read_bytes()


def test_extract_repeats_slide_with_corrected_scale(extract, tmp_path):
    before = extract()
    after = extract(table=write_rows(tmp_path / "t.csv", [{"slide_id": "core01", "mpp": 0.25}]))
    assert after["core00"] == before["core00"]
    area = before["core01"].quality.tissue_mm2
    assert after["core01"].quality.tissue_mm2 == pytest.approx(area / 4, rel=0.15)


@pytest.mark.parametrize("change", ["content", "scale", "region"])
def test_extract_retires_features_when_changed_slide_fails(extract, slides, output, change):
    extract()
    region = slides / "core00.geojson"
    region.write_text("not JSON")
    if change == "content":
        (slides / "core00.tiff").write_bytes(b"truncated")
    options = {"content": {}, "scale": {"slide_mpp": 9.0}, "region": {"regions": region}}[change]
    extract(slides / "core00.tiff", **options)
    assert read_statuses(output) == {"core00": "failed", "core01": "ok"}
    assert sorted(path.name for path in output.glob("*.h5*")) == ["core00.h5.stale", "core01.h5"]


def test_extract_reports_missing_region_only_with_regions_option(extract, output, tmp_path):
    whole = extract()
    limited = extract(regions=write_region(tmp_path / "regions" / "core00.geojson").parent)
    assert limited["core00"].quality.tissue_mm2 < whole["core00"].quality.tissue_mm2
    messages = [row["message"] for row in read_rows(output / "slides.csv")]
    assert ["--regions has no file" in message for message in messages] == [False, True]
    assert extract() == whole


def test_extract_rejects_directory_of_other_features(extract, output):
    extract()
    before = read_modification_times(output)
    with pytest.raises(OutputError, match="tile_size: expected 224, got 128"):
        extract(tile_size=128)
    assert read_modification_times(output) == before
    with h5py.File(output / "core00.h5", "r+") as file:
        file.attrs["gleason_format"] = FORMAT_VERSION + 1
    with pytest.raises(OutputError, match="later gleason"):
        extract()


@pytest.mark.parametrize("name", ["slides.csv", "core00.h5", "core01.h5"])
def test_extract_never_overwrites_foreign_file(extract, output, name):
    path = write_h5(output / name, features=np.eye(3))
    if name != "core01.h5":
        path.write_text("slide_id,mpp\ncore00,0.5\n")
    content = path.read_bytes()
    with pytest.raises(OutputError, match="choose another --out"):
        extract()
    assert {file.name: file.read_bytes() for file in output.iterdir()} == {name: content}


def test_extract_sorts_pixels_darkest_first(extract, output):
    extract(tile_size=64)
    tiles = read_tiles(output / "core00.h5")
    sums = tiles.values.sum((1, 2, 3), np.int64).tolist()
    assert tiles.values.shape[1:] == (64, 64, 3)
    assert sums == sorted(sums)
    assert tiles.layout.tissue[0] > tiles.layout.tissue[-1]


def test_extract_validates_arguments_before_writing(extract, output, tiny_encoder, tmp_path):
    with pytest.raises(SettingsError, match="no int8"):
        extract(encoder=tiny_encoder, precision="int8")
    with pytest.raises(SettingsError, match="tile_mp"):
        extract(tile_mp=1)
    (tmp_path / "empty").mkdir()
    with pytest.raises(SlideError, match="no slides"):
        extract(tmp_path / "empty")
    assert not output.exists()


def test_extract_normalises_stain_unless_disabled(slides, tmp_path, tiny_encoder):
    image = draw_core()
    faded = np.rint(255 * (image / 255) ** 0.6).astype(np.uint8)
    paths = [slides / "original.tiff", slides / "faded.tiff"]
    for path, pixels in zip(paths, (image, faded), strict=True):
        write_pyramid(path, pixels, 0.5)
    distances = {}
    for name, options in {"default": {}, "off": {"stain_normalisation": "off"}}.items():
        gleason.extract(paths, out=tmp_path / name, encoder=tiny_encoder, **options)
        first, second = (read_tiles(tmp_path / name / f"{path.stem}.h5").values for path in paths)
        distances[name] = np.linalg.norm(first - second)
    assert distances["default"] < distances["off"] / 3


def test_extract_follows_stain_normalisation_of_directory(extract, slides, output, tiny_encoder):
    extract(slides / "core00.tiff", encoder=tiny_encoder, stain_normalisation="off")
    extract(encoder=tiny_encoder)
    assert read_tiles(output / "core01.h5").fingerprint.stain_normalisation is None
    with pytest.raises(OutputError, match="stain_normalisation: expected off, got on"):
        extract(encoder=tiny_encoder, stain_normalisation="on")


def test_extract_adds_reproducible_augmented_copy(extract, slides, output, tiny_encoder):
    def read_features(slide_id):
        tiles = read_tiles(output / f"{slide_id}.h5")
        return tiles.values, read_augmented_values(output / f"{slide_id}.h5", tiles)

    extract(slides / "core00.tiff", encoder=tiny_encoder)
    plain, absent = read_features("core00")
    extract(slides / "core00.tiff", encoder=None, augmentation="on")
    values, augmented = read_features("core00")
    assert absent is None
    np.testing.assert_array_equal(values, plain)
    assert (augmented != values).any(axis=1).all()
    before = read_modification_times(output)
    shutil.copy(slides / "core00.tiff", slides / "core01.tiff")
    extract(encoder=None)
    assert read_modification_times(output)["core00"] == before["core00"]
    np.testing.assert_array_equal(read_features("core01")[1], augmented)

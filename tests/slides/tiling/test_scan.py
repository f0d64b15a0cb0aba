import numpy as np
import pytest
import tifffile
from PIL import Image

from gleason.errors import SlideError
from gleason.quality import check_sharpness, fit_min_sharpness
from gleason.slides.segmentation.tissue import find_tissue
from gleason.slides.tiling import scan as scan_module
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles
from gleason.slides.tiling.scan import probe_quality, scan_tiles
from gleason.slides.tiling.unassessed import UnassessedCause
from tests.helpers.artefacts import apply_colour_filter
from tests.helpers.images import (
    add_ink,
    blur_image,
    corrupt_tiles,
    draw_core,
    draw_stained_image,
    make_feature,
    make_ring,
    open_test_slide,
    scan_slide,
    write_geojson,
    write_test_slide,
)

parametrise_tiling = pytest.mark.parametrize(
    "tiling", [TilingConfig(), TilingConfig(2, 224, mosaic=True)], ids=["features", "mosaic"]
)


def rasterise_regions(scan, cause):
    mask = np.zeros((1024, 2048), bool)
    regions = scan.unassessed_regions
    for x, y, width, height, _ in regions[regions[:, 4] == cause]:
        mask[y : y + height, x : x + width] = True
    return mask


@pytest.mark.parametrize("size", [224, None])
def test_scan_tiles_resizes_stored_pixels_once(tmp_path, size):
    path = write_test_slide(tmp_path, draw_core(), 0.4862)
    plan, scan, tiles = scan_slide(path, size=size)
    image = Image.fromarray(tifffile.imread(path, key=0))
    assert sorted(tiles) == list(range(len(plan))) != []
    assert scan.quality.notes == []
    assert scan.unassessed_regions.shape == (0, 5)
    for index, (x, y) in enumerate(plan.coords.tolist()):
        expected = image.crop((x, y, x + 263, y + 263))
        expected = expected.resize((size or 263,) * 2, Image.Resampling.BILINEAR)
        assert np.array_equal(tiles[index], expected)


def test_scan_tiles_removes_tint_of_glass(tmp_path):
    clean = draw_core()
    tinted = apply_colour_filter(clean, (200, 220, 245))
    plan, _, tiles = scan_slide(write_test_slide(tmp_path, tinted))
    index = plan.coords.tolist().index([512, 256])
    expected = clean[256:512, 512:768].mean(axis=(0, 1)) * 255 / 250
    assert tiles[index].mean(axis=(0, 1)) == pytest.approx(expected, abs=3)


def test_scan_tiles_blanks_ink_and_pixels_outside_region(tmp_path):
    path = write_test_slide(tmp_path, add_ink(draw_core(), (900, 0, 1150, 1024), (60, 170, 140)))
    region = write_geojson(tmp_path / "a.geojson", make_feature(make_ring(0, 0, 1408, 1024)))
    plan, scan, tiles = scan_slide(path, region=region)
    tile_at = {tuple(corner): tiles[index] for index, corner in enumerate(plan.coords.tolist())}
    assert (tile_at[768, 256][:, 132:] == 255).all()
    assert (tile_at[1280, 256][:, 144:] == 255).all()
    assert tile_at[1280, 256][:, :128].mean() < 200
    assert 1 <= scan.quality.ink_mm2 / (0.125 * 0.256) < 2, "the stroke and its fringe"
    inked = rasterise_regions(scan, UnassessedCause.INK)
    assert inked[256:768, 900:1150].all()
    assert not inked[:, :800].any()


def test_scan_tiles_records_pen_on_glass_without_a_note(tmp_path):
    image = add_ink(draw_core(), (0, 0, 2048, 160), (120, 60, 170))
    _, scan, _ = scan_slide(write_test_slide(tmp_path, image))
    assert scan.quality.pen_mm2 == pytest.approx(1.024 * 0.08, rel=0.2)
    assert (scan.quality.notes, len(scan.unassessed_regions)) == ([], 0)


@parametrise_tiling
@pytest.mark.parametrize("levels", [1, 3])
def test_scan_tiles_measures_and_locates_corrupt_tile(tmp_path, tiling, levels):
    path = write_test_slide(tmp_path, draw_stained_image(1024, 2048), levels=levels)
    corrupt_tiles(path, [10])
    plan, scan, tiles = scan_slide(path, tiling)
    tolerance = 0.6 if tiling.mosaic else 0.01
    assert scan.quality.unassessed_fraction == pytest.approx(1 / 32, rel=tolerance)
    assert "unreadable" in scan.quality.notes[0]
    assert sorted(tiles) == np.flatnonzero(scan.readable).tolist()
    assert len(tiles) == len(plan) - (not tiling.mosaic)
    assert scan.unassessed_regions.tolist() == [[512, 256, 256, 256, UnassessedCause.UNREADABLE]]


@parametrise_tiling
@pytest.mark.parametrize("levels", [1, 3])
@pytest.mark.parametrize("indices", [range(9, 11), range(32)], ids=["a sixth", "all"])
def test_scan_tiles_fails_when_over_a_tenth_is_damaged(tmp_path, tiling, levels, indices):
    path = write_test_slide(tmp_path, draw_core(), levels=levels)
    corrupt_tiles(path, indices)
    with pytest.raises(SlideError, match=r"^slide\.tiff: over 10%"):
        scan_slide(path, tiling)


@parametrise_tiling
@pytest.mark.parametrize("sigma_um", [0.8, 2, 8])
def test_scan_tiles_measures_and_locates_blur(tmp_path, tiling, sigma_um):
    image = draw_core()
    image[:, 1280:] = blur_image(image[:, 1280:], sigma_um / 0.5)
    _, scan, _ = scan_slide(write_test_slide(tmp_path, image), tiling)
    assert scan.quality.blurred_mm2 / scan.quality.tissue_mm2 == pytest.approx(1 / 3, abs=0.03)
    expected = np.zeros((1024, 2048), bool)
    expected[256:768, 1280:1792] = True
    assert np.array_equal(rasterise_regions(scan, UnassessedCause.BLUR), expected)


@parametrise_tiling
def test_scan_tiles_records_sharpness_that_detects_slight_blur(tmp_path, tiling):
    sharp, soft = (
        scan_slide(write_test_slide(tmp_path, image), tiling)[1].quality
        for image in (draw_core(), blur_image(draw_core(), 0.4 / 0.5))
    )
    min_sharpness = fit_min_sharpness([sharp.sharpness])
    assert soft.blurred_mm2 == 0
    assert check_sharpness(sharp, min_sharpness) == []
    assert "blurred compared with the training slides" in check_sharpness(soft, min_sharpness)[0]


@pytest.fixture
def half_blurred_slide(tmp_path):
    image = draw_stained_image(1024, 2048)
    image[512:] = blur_image(image[512:], 4)
    with open_test_slide(write_test_slide(tmp_path, image)) as slide:
        tissue = find_tissue(slide)
        yield slide, tissue, plan_tiles(slide, tissue, TilingConfig())


def test_probe_quality_scales_sample_to_whole_slide(half_blurred_slide, monkeypatch):
    monkeypatch.setattr(scan_module, "MAX_PROBED_TILES", 8)
    assert probe_quality(*half_blurred_slide, 2).unassessed_fraction == pytest.approx(0.5)


def test_probe_quality_includes_warnings_of_slide(half_blurred_slide):
    half_blurred_slide[0].warnings = ("the scale is uncertain",)
    assert probe_quality(*half_blurred_slide, 2).warnings == ("the scale is uncertain",)


def test_scan_tiles_stops_at_error_in_consumer(half_blurred_slide):
    consumed_indices = []

    def consume_tile(index, _):
        consumed_indices.append(index)
        raise SlideError("from the consumer")

    with pytest.raises(SlideError, match="from the consumer"):
        scan_tiles(*half_blurred_slide, consume_tile, size=32, threads=2)
    assert len(consumed_indices) <= 2

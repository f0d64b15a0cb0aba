from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import Image

from gleason.errors import SlideError
from gleason.slides.annotations.geojson import read_polygons
from gleason.slides.annotations.masks import compute_mask_fractions
from gleason.slides.discovery import find_slides
from gleason.slides.opening import open_slide
from gleason.slides.scene import Scene
from gleason.slides.segmentation.tissue import find_tissue
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles
from tests.helpers.images import scan_slide, segment_slide


def plan_real_slide(real_data, name, mpp=None):
    [source] = find_slides([real_data / "formats" / name])
    with open_slide(replace(source, mpp=mpp)) as slide:
        tissue = find_tissue(slide)
        return slide.mpp, tissue, plan_tiles(slide, tissue, TilingConfig())


@pytest.mark.parametrize(
    ("name", "override_mpp"),
    [("cmu_jpeg", None), *((f"CMU-1-Small-Region.{c}.tiff", 0.499) for c in ("jpeg", "webp"))],
)
def test_converted_slide_has_tissue_of_original(real_data, name, override_mpp):
    _, original, _ = plan_real_slide(real_data, "CMU-1-Small-Region.svs")
    mpp, tissue, _ = plan_real_slide(real_data, name, override_mpp)
    assert mpp == pytest.approx(0.499)
    assert (tissue.mask == original.mask).mean() > 0.99
    assert tissue.area_mm2 > 0.5


def test_ome_tiff_without_glass_is_all_tissue(real_data):
    mpp, tissue, _ = plan_real_slide(real_data, "OS-1-detail.ome.tif")
    assert mpp == pytest.approx(0.2271, abs=1e-4)
    assert tissue.mask.all()


def test_16_pixel_slide_has_no_tiles(real_data):
    assert len(plan_real_slide(real_data, "small.svs")[2]) == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CMU-1-Small-Region.jpeg.tiff", "0.00499"),
        ("tcga-cr-7395-01a-01-ts1.svs", "no scale"),
        ("camelyon_jpeg", "28.97 um per pixel is too coarse"),
        ("test3-TRITC 2 (560).ndpi", "brightfield"),
        ("no_dzi.tif", "brightfield"),
    ],
)
def test_ungradable_file_error_names_cause(real_data, name, message):
    with pytest.raises(SlideError, match=message):
        plan_real_slide(real_data, name)


@pytest.mark.parametrize("pen", ["black", "green"])
def test_annotated_ink_is_excluded(real_data, pen):
    marked = np.array(Image.open(real_data / f"artefacts/histoqc_pen_{pen}_mask.png")) > 0
    tissue = segment_slide(real_data / f"artefacts/histoqc_pen_{pen}.png", 8)
    assert tissue.blanked[marked].mean() >= 0.95


def test_tiles_cover_cancer_of_real_biopsy(real_data):
    stem = real_data / "panda/006f6aa35a78965c92fffd1fbd53a058"
    plan, scan, _ = scan_slide(stem.with_suffix(".tiff"), size=16)
    mask = stem.with_name(f"{stem.name}_mask.tiff")
    values = tifffile.imread(mask, key=0)[..., 0]
    scene = Scene(x=0, y=0, width=values.shape[1], height=values.shape[0])
    fractions = compute_mask_fractions(
        mask, plan.coords, plan.side, slide_size=values.shape[::-1], scenes=[scene], coding=None
    )
    assert fractions[:, 1:].sum() * plan.side**2 == pytest.approx((values >= 3).sum(), rel=0.02)
    assert scan.quality.notes == []


def test_read_polygons_accepts_real_qupath_exports(real_data):
    scene = Scene(x=0, y=0, width=100_000, height=100_000)
    assert len(read_polygons(real_data / "geojson/holed.geojson", scene)[0].rings) > 1
    assert read_polygons(real_data / "geojson/qupath05.geojson", scene)[0].name == "UT"
    with pytest.raises(SlideError, match="detection objects"):
        read_polygons(real_data / "geojson/region_annotation_results.geojson", scene)

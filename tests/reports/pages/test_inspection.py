import io

import numpy as np
import tifffile
from PIL import Image

from gleason.quality import Quality
from gleason.reports.pages.inspection import draw_overlay, write_contact_sheet
from gleason.results import SlideSummary
from gleason.slides.segmentation.tissue import find_tissue
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles
from tests.helpers.images import draw_core, open_test_slide


def build_summary(slide_id, **areas):
    return SlideSummary(slide_id, "ok", "", 0.5, 100, Quality(2.0, **areas))


def test_write_contact_sheet_orders_by_severity_and_escapes_ids(tmp_path):
    summaries = [
        build_summary("<script>"),
        build_summary("slightly", blurred_mm2=0.1),
        build_summary("heavily", ink_mm2=1.0),
        SlideSummary("blank", "no_tissue"),
        SlideSummary("broken", "failed", "the file is truncated"),
    ]
    write_contact_sheet(tmp_path / "a.html", summaries, {}, ["<b>3 rows</b>"])
    page = (tmp_path / "a.html").read_text()
    order = ["broken", "blank", "heavily", "slightly", "&lt;script&gt;"]
    assert sorted(order, key=lambda name: page.index(f"<strong>{name}")) == order
    assert "&lt;b&gt;3 rows" in page


def test_write_contact_sheet_lists_all_slides_and_limits_thumbnails(tmp_path):
    summaries = [build_summary(f"core{n}") for n in range(1000)]
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    overlays = dict.fromkeys((summary.slide_id for summary in summaries), tmp_path / "a.jpg")
    write_contact_sheet(tmp_path / "a.html", summaries, overlays, [])
    page = (tmp_path / "a.html").read_text()
    assert (page.count("<img"), page.count(">core")) == (400, 1000)


def test_draw_overlay_omits_label_properties_and_icc_profile(tmp_path):
    description = "Aperio Image Library\n2048x1024 |MPP = 0.5|Patient = Jane Doe"
    with tifffile.TiffWriter(tmp_path / "a.svs") as tiff:
        options = {"compression": "jpeg", "metadata": None}
        tiff.write(
            draw_core(), tile=(256, 256), description=description, iccprofile=b"Jane Doe", **options
        )
        tiff.write(draw_core()[::8, ::8], description=description, **options)
        label = np.full((300, 300, 3), (255, 255, 0), np.uint8)
        tiff.write(label, description="Aperio\nlabel 300x300", subfiletype=1, **options)
    with open_test_slide(tmp_path / "a.svs") as slide:
        tissue = find_tissue(slide)
        overlay = draw_overlay(tissue, plan_tiles(slide, tissue, TilingConfig()))
    encoded = io.BytesIO()
    overlay.save(encoded, "PNG")
    pixels = np.asarray(overlay)
    assert not overlay.info
    assert b"Jane" not in encoded.getvalue()
    assert not (pixels[..., 2] < 50).any(), "the label is yellow"
    assert (pixels == (0, 158, 115)).all(axis=2).any(), "the tissue is outlined"

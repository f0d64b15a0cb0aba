import numpy as np
import pytest
import tifffile
from PIL import Image

from gleason.errors import SlideError
from gleason.slides import opening
from tests.helpers.images import draw_stained_image, open_test_slide, read_scene, write_test_slide

IMAGE = draw_stained_image(520, 700)


def test_open_slide_requires_mpp_for_png_and_whitens_transparency(tmp_path):
    Image.new("RGBA", (40, 40), (0, 0, 0, 0)).save(tmp_path / "a.png", dpi=(50800, 50800))
    with pytest.raises(SlideError, match="--slide-mpp"):
        open_test_slide(tmp_path / "a.png")
    with open_test_slide(tmp_path / "a.png", 0.5) as slide:
        assert (read_scene(slide) == 255).all()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.svs", b"", "empty"),
        ("a.tiff", b"II*\0 Jane Doe", "damaged"),
        ("a.dcm", b"Jane Doe", "damaged"),
        ("a.jpg", b"Jane Doe", "damaged"),
        ("a.czi", b"Jane Doe", "JPEG XR.*bioformats2raw"),
        ("a.vsi", b"Jane Doe", "bioformats2raw"),
        ("a.isyntax", b"Jane Doe", "isyntax2raw"),
    ],
)
def test_open_slide_names_unreadable_file_without_quoting_it(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SlideError, match=f"^{name}: .*{message}") as error:
        open_test_slide(tmp_path / name)
    assert "Jane" not in str(error.value)


def test_open_slide_rejects_truncated_file(tmp_path):
    path = write_test_slide(tmp_path, IMAGE)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(SlideError, match="truncated"):
        open_test_slide(path)


@pytest.mark.parametrize(("channel_count", "dtype"), [(5, np.uint16), (3, np.float32)])
def test_open_slide_rejects_fluorescence_channels(tmp_path, channel_count, dtype):
    pixels = np.ones((channel_count, 64, 64), dtype)
    tifffile.imwrite(tmp_path / "a.ome.tif", pixels, photometric="minisblack")
    with pytest.raises(SlideError, match=f"brightfield.*channels={channel_count}"):
        open_test_slide(tmp_path / "a.ome.tif", 0.5)


def test_open_slide_converts_palette_colours(tmp_path):
    indices = np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)
    palette = np.random.default_rng(1).integers(0, 256, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", indices, colormap=palette * 257, tile=(64, 64))
    with open_test_slide(tmp_path / "a.tif", 0.5) as slide:
        assert np.array_equal(read_scene(slide), palette.T[indices])


def test_open_slide_rejects_image_above_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "MAX_PIXELS", 1000)
    with pytest.raises(SlideError, match="700 by 520 pixels"):
        open_test_slide(write_test_slide(tmp_path, IMAGE))


@pytest.mark.parametrize(
    ("tag", "value", "message"),
    [("TileWidth", 2**24, "one tile or strip"), ("TileByteCounts", [2**32 - 1] * 9, "truncated")],
)
def test_open_slide_rejects_oversized_segments_before_reading(tmp_path, tag, value, message):
    path = write_test_slide(tmp_path, IMAGE, levels=1)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags[tag].overwrite(value, dtype="I")
    with pytest.raises(SlideError, match=message):
        open_test_slide(path)


def write_svs(path, mpp, power):
    description = f"Aperio Image Library v12\r\n700x520|AppMag = {power}|MPP = {mpp}"
    tifffile.imwrite(
        path, IMAGE, description=description, metadata=None, tile=(256, 256), compression="jpeg"
    )


def write_ome_with_objective(path, mpp, power):
    description = f"""<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"><Instrument>
        <Objective ID="O:0" NominalMagnification="2"/>
        <Objective ID="O:1" NominalMagnification="{power}"/></Instrument>
        <Image><ObjectiveSettings ID="O:1"/><Pixels DimensionOrder="XYCZT" SizeX="700" SizeY="520"
        SizeC="3" SizeZ="1" SizeT="1" PhysicalSizeX="{mpp}"/></Image></OME>"""
    tifffile.imwrite(path, IMAGE, description=description, metadata=None)


@pytest.mark.parametrize("write_file", [write_svs, write_ome_with_objective])
@pytest.mark.parametrize(
    ("mpp", "power", "warning_count"), [(0.207, 20, 1), (0.5, 40, 1), (0.46, 20, 0), (0.26, 40, 0)]
)
def test_open_slide_warns_when_mpp_contradicts_objective(
    tmp_path, write_file, mpp, power, warning_count
):
    write_file(tmp_path / "a.tif", mpp, power)
    with open_test_slide(tmp_path / "a.tif") as slide:
        assert slide.mpp == mpp
        assert [f"{power}x objective" in text for text in slide.warnings] == [True] * warning_count
    with open_test_slide(tmp_path / "a.tif", mpp) as slide:
        assert slide.warnings == ()

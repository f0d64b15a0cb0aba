"""Sample layouts, bit depths, pyramids and focal stacks."""

import shutil
import subprocess
from contextlib import closing

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile

from gleason.slides.readers.tiff import TiffReader
from gleason.slides.readers.tiff_image import SegmentCache, TiffImage
from tests.helpers.images import (
    compute_mean_error,
    draw_stained_image,
    open_test_slide,
    read_scene,
    reduce_image,
    write_test_slide,
)

IMAGE = draw_stained_image(520, 700)
PLANES = IMAGE.transpose(2, 0, 1)
BLURRED = cv2.GaussianBlur(IMAGE, (0, 0), 2)
SCALE = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
TILED = {"tile": (128, 128), "photometric": "rgb"}
GREY = {"photometric": "minisblack"}
OME = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
BGR_NAMES = {"Channel": {"Name": ["Blue", "Green", "Red"]}}
BGR_COLOURS = {"Channel": {"Color": [65535, 16711935, -16776961]}}
LIBVIPS_XML = (
    '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
    '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeX="700" '
    'SizeY="520" SizeC="3" SizeZ="1" SizeT="1" PhysicalSizeX="0.5" PhysicalSizeY="0.5"/>'
    "</Image></OME>"
)


def stack_planes(sharp_index, count=4):
    return np.stack([IMAGE if index == sharp_index else BLURRED for index in range(count)])


LAYOUTS = {
    "strips": (IMAGE, {**SCALE, "rowsperstrip": 48, "compression": "lzw"}),
    "big-endian": (IMAGE, {**SCALE, **TILED, "byteorder": ">"}),
    "webp": (IMAGE, {**SCALE, **TILED, "compression": "webp"}),
    "jpeg2000": (IMAGE, {**SCALE, **TILED, "compression": "jpeg2000"}),
    "planar": (PLANES, {**SCALE, **TILED, "planarconfig": "separate"}),
    "alpha": (np.dstack([IMAGE, np.full(IMAGE.shape[:2], 255, np.uint8)]), {**SCALE, **TILED}),
    "ome": (IMAGE, {**TILED, "ome": True, "metadata": OME}),
    "imagej": (IMAGE, {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "\\u00B5m"}}),
    "imagej-channels": (
        PLANES,
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "microns", "axes": "CYX"}},
    ),
    "channel-pages": (PLANES, {**SCALE, **GREY, "metadata": None}),
    "channel-pages-xml": (PLANES, {**GREY, "metadata": None, "description": LIBVIPS_XML}),
    "bgr-names": (PLANES[::-1], {**GREY, "ome": True, "metadata": OME | BGR_NAMES}),
    "bgr-colours": (PLANES[::-1], {**GREY, "ome": True, "metadata": OME | BGR_COLOURS}),
    "10-bit": (IMAGE.astype(np.uint16) * 4, {**SCALE, **TILED, "byteorder": ">"}),
    "12-bit": (IMAGE.astype(np.uint16) * 16, {**SCALE, "compression": "zlib"}),
    "16-bit": (IMAGE.astype(np.uint16) * 257, {**TILED, "ome": True, "metadata": OME}),
    "8-in-16-bit": (PLANES.astype(np.uint16), {**GREY, "ome": True, "metadata": OME}),
    "z-stack": (stack_planes(3), {**TILED, "ome": True, "metadata": {**OME, "axes": "ZYXS"}}),
    "z-stack-first": (stack_planes(0), {**TILED, "ome": True, "metadata": {**OME, "axes": "ZYXS"}}),
    "z-stack-zc": (
        stack_planes(1).transpose(0, 3, 1, 2),
        {**GREY, "ome": True, "metadata": {**OME, "axes": "ZCYX"}},
    ),
    "z-stack-cz": (
        stack_planes(2, 3).transpose(3, 0, 1, 2),
        {**GREY, "ome": True, "metadata": {**OME, "axes": "CZYX"}},
    ),
    "z-stack-time-axis": (
        stack_planes(2),
        {**TILED, "ome": True, "metadata": {**OME, "axes": "TYXS"}},
    ),
    "z-stack-pages": (stack_planes(2), {**SCALE, **TILED, "metadata": None}),
    "z-stack-depth": (stack_planes(3), {**SCALE, **TILED, "volumetric": True, "tile": (2, 64, 64)}),
    "z-stack-imagej": (
        stack_planes(1),
        {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um", "axes": "ZYXS"}},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tiff_reader_gives_same_pixels_and_mpp_for_every_layout(tmp_path, layout):
    pixels, options = LAYOUTS[layout]
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    with open_test_slide(tmp_path / "a.tif") as slide:
        assert (slide.mpp, slide.size, slide.warnings) == (0.5, (700, 520), ())
        assert np.array_equal(slide.read(90, 40, 610, 480, (610, 480)), IMAGE[40:, 90:])


def test_tiff_reader_ignores_hot_pixels_when_measuring_bit_depth(tmp_path):
    pixels = IMAGE.astype(np.uint16) * 16
    pixels[::64, ::64] = 65_535
    tifffile.imwrite(tmp_path / "a.tif", pixels, **SCALE, **TILED)
    with open_test_slide(tmp_path / "a.tif") as slide:
        assert np.array_equal(read_scene(slide), np.minimum(pixels // 16, 255))


def test_tiff_reader_reads_planar_jpeg_tagged_ycbcr_as_rgb(tmp_path):
    planes = PLANES[:, :512, :512]
    tiles = (
        imagecodecs.jpeg8_encode(plane[y : y + 128, x : x + 128].copy(), 95)
        for plane in planes
        for y in range(0, 512, 128)
        for x in range(0, 512, 128)
    )
    options = {**SCALE, **TILED, "planarconfig": "separate", "compression": "jpeg"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, shape=planes.shape, dtype=np.uint8, **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.YCBCR)
    with open_test_slide(tmp_path / "a.tif") as slide:
        assert compute_mean_error(read_scene(slide), IMAGE[:512, :512]) < 2


@pytest.mark.parametrize("container", ["pages", "unflagged-pages", "subifds", "ome", "ome-pages"])
@pytest.mark.parametrize("has_level_tags", [True, False])
@pytest.mark.parametrize(("multiple", "factors"), [(1, (3, 9)), (512, (2, 4, 8)), (240, (4, 16))])
def test_tiff_reader_finds_downsample_of_padded_levels(
    tmp_path, container, has_level_tags, multiple, factors
):
    image = np.full((1700, 1300, 3), 250, np.uint8)
    image[900:1600, 700:1200] = draw_stained_image(700, 500, cell=24)
    with tifffile.TiffWriter(tmp_path / "a.tif", ome=container == "ome") as tiff:
        for factor in (1, *factors):
            level = reduce_image(image, factor)
            level = np.pad(level, [*((0, -side % multiple) for side in level.shape[:2]), (0, 0)])
            description = LIBVIPS_XML.replace("700", str(level.shape[1]))
            description = description.replace("520", str(level.shape[0]))
            tiff.write(
                level,
                subifds=len(factors) if factor == 1 and container in ("subifds", "ome") else None,
                subfiletype=int(factor > 1 and container != "unflagged-pages"),
                resolution=(2e4 / (factor if has_level_tags else 1),) * 2,
                resolutionunit="CENTIMETER",
                metadata={} if container == "ome" else None,
                description=description if container == "ome-pages" and factor == 1 else None,
                **TILED,
            )
    with closing(TiffReader(tmp_path / "a.tif")) as reader:
        assert [level.downsample for level in reader.levels] == [1, *factors]
        assert (len(reader.scenes), reader.warnings) == (1, ())
        for index, factor in enumerate(factors, 1):
            expected = reduce_image(image, factor)
            assert np.array_equal(reader.read(index, 0, 0, *expected.shape[1::-1]), expected)


@pytest.mark.parametrize("is_ycbcr", [True, False])
def test_tiff_reader_detects_colour_space_of_lossy_jpeg2000(tmp_path, is_ycbcr):
    image = np.pad(IMAGE, ((0, 120), (0, 68), (0, 0)), constant_values=250)
    samples = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)[..., [0, 2, 1]] if is_ycbcr else image
    tifffile.imwrite(tmp_path / "a.tif", samples, compression=33004, **SCALE, **TILED)
    with open_test_slide(tmp_path / "a.tif") as slide:
        assert compute_mean_error(read_scene(slide), image) < 2


def test_tiff_reader_opens_ordinary_pyramid_without_decoding(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(TiffImage, "_get_segment", lambda *arguments: decoded.append(arguments))
    with closing(TiffReader(write_test_slide(tmp_path, IMAGE))) as reader:
        assert ([level.downsample for level in reader.levels], decoded) == ([1, 4, 16], [])


def test_segment_cache_evicts_least_recently_used():
    cache, decoded = SegmentCache(), []
    for key in "abcadab":
        cache.get_or_decode(key, lambda key=key: decoded.append(key) or np.zeros(1), max_bytes=24)
    assert "".join(decoded) == "abcdb"


@pytest.mark.skipif(not shutil.which("vips"), reason="libvips' command-line tools are absent")
@pytest.mark.parametrize("options", ["pyramid", "pyramid,subifd,page-height=520"])
def test_tiff_reader_reads_libvips_output(tmp_path, options):
    pixels = PLANES.reshape(-1, 700) if "page-height" in options else IMAGE
    tifffile.imwrite(tmp_path / "source.tif", pixels, metadata=None, **SCALE)
    target = f"{tmp_path / 'a.tif'}[tile,compression=deflate,{options}]"
    subprocess.run(["vips", "copy", tmp_path / "source.tif", target], check=True)
    with open_test_slide(tmp_path / "a.tif") as slide:
        assert (slide.mpp, slide.get_downsample(4)) == (0.5, 4)
        assert np.array_equal(read_scene(slide), IMAGE)
        assert compute_mean_error(read_scene(slide, downsample=4), reduce_image(IMAGE, 4)) < 1

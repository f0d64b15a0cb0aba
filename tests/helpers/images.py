"""Small synthetic slides whose tissue is known exactly."""

import json
import zlib

import cv2
import numpy as np
import tifffile

from gleason.slides.discovery import SlideSource
from gleason.slides.opening import open_slide
from gleason.slides.pyramid import write_pyramid
from gleason.slides.segmentation.tissue import find_tissue
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import plan_tiles
from gleason.slides.tiling.scan import scan_tiles

EOSIN, HAEMATOXYLIN = (230, 150, 190), (110, 70, 160)


def draw_stained_image(height, width, *, stroma=EOSIN, nuclei=HAEMATOXYLIN, cell=6, seed=0):
    """Draw stroma with a nucleus in 20% of the grid cells, each `cell` pixels wide."""
    cells = np.random.default_rng(seed).random((height // cell + 1, width // cell + 1)) < 0.2
    pixels = np.array([stroma, nuclei], np.uint8)[cells.astype(int)]
    return pixels.repeat(cell, 0).repeat(cell, 1)[:height, :width]


def draw_core(**stain):
    """Draw 1536 by 512 pixels of tissue at (256, 256), on 2048 by 1024 of glass."""
    image = np.full((1024, 2048, 3), 250, np.uint8)
    image[256:768, 256:1792] = draw_stained_image(512, 1536, **stain)
    return image


def open_test_slide(path, mpp=None):
    return open_slide(SlideSource(path.stem, path, (path,), mpp))


def write_test_slide(directory, image, mpp=0.5, levels=3):
    path = directory / "slide.tiff"
    write_pyramid(path, image, mpp, levels)
    return path


def write_ome(path, *images):
    """Write a tiled OME-TIFF from (pixels, name, mpp) tuples; the name and the mpp may be None."""
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for pixels, name, mpp in images:
            metadata = {"Name": name} if name else {}
            metadata |= {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            tiff.write(pixels, photometric="rgb", tile=(128, 128), metadata=metadata)
    return path


def read_scene(slide, index=0, downsample=1):
    """Read one whole scene."""
    scene = slide.scenes[index]
    size = scene.width // downsample, scene.height // downsample
    return slide.read(scene.x, scene.y, size[0] * downsample, size[1] * downsample, size)


def reduce_image(image, factor):
    height, width = (side // factor for side in image.shape[:2])
    cropped = image[: height * factor, : width * factor]
    return cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


def segment_slide(path, mpp=None, region=None):
    with open_test_slide(path, mpp) as slide:
        return find_tissue(slide, region)


def scan_slide(path, tiling=None, *, size=None, region=None):
    """Return the tile plan, the scan result and the tiles' pixels by index."""
    tiles = {}
    with open_test_slide(path) as slide:
        tissue = find_tissue(slide, region)
        plan = plan_tiles(slide, tissue, tiling or TilingConfig())
        scan = scan_tiles(slide, tissue, plan, tiles.__setitem__, size=size, threads=2)
    return plan, scan, tiles


def add_ink(image, box, colour):
    """Multiply a (left, top, right, bottom) box by `colour`, in place."""
    left, top, right, bottom = box
    image[top:bottom, left:right] = image[top:bottom, left:right] * (np.array(colour) / 255)
    return image


def blur_image(image, sigma):
    noise = np.random.default_rng(0).normal(0, 1.5, image.shape[:2])[..., None]
    return np.clip(cv2.GaussianBlur(image, (0, 0), sigma) + noise, 0, 255).astype(np.uint8)


def corrupt_tiles(path, indices, *, level=0, part=(0, 1)):
    """Overwrite the fractional byte range `part` of each stored tile with zeros."""
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[level]
        spans = [(page.dataoffsets[i], page.databytecounts[i]) for i in indices]
    with path.open("r+b") as file:
        for offset, size in spans:
            start, stop = (int(size * fraction) for fraction in part)
            file.seek(offset + start)
            file.write(bytes(stop - start))


def write_sparse(path, image, tile=256):
    """Write a TIFF at 0.5 mpp that omits its first row and column of tiles."""
    tiles = (
        zlib.compress(image[y : y + tile, x : x + tile].tobytes()) if x and y else b""
        for y in range(0, image.shape[0], tile)
        for x in range(0, image.shape[1], tile)
    )
    tifffile.imwrite(
        path,
        tiles,
        shape=image.shape,
        dtype="uint8",
        tile=(tile, tile),
        compression="zlib",
        resolution=(2e4, 2e4),
        resolutionunit="CENTIMETER",
    )
    return path


def make_ring(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def make_feature(*rings, name=None, **properties):
    if name:
        properties["classification"] = {"name": name, "color": [1, 2, 3]}
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": list(rings)},
        "properties": properties,
    }


def write_geojson(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path

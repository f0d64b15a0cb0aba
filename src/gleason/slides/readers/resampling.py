"""Reading a level-0 box from a pyramid at any output size."""

import math

import numpy as np
from PIL import Image

from gleason.arrays import Pixels
from gleason.slides.readers.base import Reader

Box = tuple[float, float, float, float]

_BLOCK_SIDE = 2048


def read_box(reader: Reader, box: Box, size: tuple[int, int], level: int | None = None) -> Pixels:
    """Read a box and resample it.

    Args:
        reader: The pyramid to read.
        box: x, y, width and height in level-0 pixels. It may extend past the image.
        size: Width and height of the result.
        level: The level to read; by default the coarsest that is fine enough.

    Returns:
        RGB pixels, white outside the image.
    """
    if level is None:
        level = reader.select_level(min(box[2] / size[0], box[3] / size[1]))
    downsample = reader.levels[level].downsample
    x, y = round(box[0] / downsample), round(box[1] / downsample)
    width, height = max(1, round(box[2] / downsample)), max(1, round(box[3] / downsample))
    factor = min(width // size[0], height // size[1]) // 2
    if width * height > _BLOCK_SIDE**2 and factor > 1:
        pixels = _read_reduced(reader, level, x, y, width, height, factor)
    else:
        pixels, factor = _read_padded(reader, level, x, y, width, height), 1
    return resize_image(pixels, size, (0, 0, width / factor, height / factor))


def resize_image(pixels: Pixels, size: tuple[int, int], box: Box | None = None) -> Pixels:
    """Resize with Pillow's bilinear filter, which encoders are trained with.

    Args:
        pixels: The source image.
        size: Width and height of the result.
        box: Left, top, right and bottom of the source area; by default the whole image.

    Returns:
        The resized image, or `pixels` itself if it already has that size.
    """
    if pixels.shape[1::-1] == size:
        return pixels
    return np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR, box))


def _read_reduced(
    reader: Reader, level: int, x: int, y: int, width: int, height: int, factor: int
) -> Pixels:
    """Reduce block by block, so that memory is proportional to the result, not to the box."""
    canvas = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    step = max(1, _BLOCK_SIDE // factor) * factor
    for top in range(0, height, step):
        for left in range(0, width, step):
            size = min(step, width - left), min(step, height - top)
            block = Image.fromarray(_read_padded(reader, level, x + left, y + top, *size))
            canvas.paste(block.reduce(factor), (left // factor, top // factor))
    return np.asarray(canvas)


def _read_padded(reader: Reader, level: int, x: int, y: int, width: int, height: int) -> Pixels:
    level_width, level_height, _ = reader.levels[level]
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, level_width), min(y + height, level_height)
    if (right - left, bottom - top) == (width, height):
        return reader.read(level, x, y, width, height)
    pixels = np.full((height, width, 3), 255, np.uint8)
    if left < right and top < bottom:
        inside = reader.read(level, left, top, right - left, bottom - top)
        pixels[top - y : bottom - y, left - x : right - x] = inside
    return pixels

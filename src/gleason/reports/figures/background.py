"""Images of a part of the slide, over which maps are painted."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageDraw

from gleason.arrays import Pixels
from gleason.reports.figures.geometry import Box, get_tissue_bounds
from gleason.reports.figures.layers import OPACITY, Layer
from gleason.results import TileMaps
from gleason.slides.slide import Slide

_MIN_SIDE, _MAX_SIDE = 1024, 2048
_MAX_FULL_RESOLUTION_PIXELS = 4_000_000
_LOW_POWER_MPP = 2.0
_BLANK_COLOUR, _FOOTPRINT_COLOUR = "#f4f6f8", "#dcd6de"


@dataclass(frozen=True)
class BackgroundImage:
    """An RGB `image` of the level-0 `box` of a slide."""

    image: Image.Image
    box: Box

    def overlay_layer(self, layer: Layer) -> Image.Image:
        """Return a copy of the image with `layer` blended over it."""
        overlay, result = layer.paint(self.box, self.image.size), self.image.copy()
        if painted_box := overlay.getbbox():
            colours = overlay.crop(painted_box).convert("RGBA")
            opacity = colours.getchannel("A").point(lambda alpha: round(alpha * OPACITY))
            result.paste(colours, painted_box, opacity)
        return result


def crop_background(overview: Pixels, downsample: float, box: Box, step: float) -> BackgroundImage:
    """Resample the part of `box` that the overview covers.

    Args:
        overview: The whole canvas at low resolution.
        downsample: Level-0 pixels per pixel of `overview`.
        box: The part of the canvas to show.
        step: Level-0 pixels per pixel of the result.
    """
    height, width = overview.shape[:2]
    corner = [box.x // downsample, box.y // downsample]
    left, top = np.clip(corner, 0, [width - 1, height - 1]).astype(int)
    right = max(left + 1, min(width, math.ceil((box.x + box.width) / downsample)))
    bottom = max(top + 1, min(height, math.ceil((box.y + box.height) / downsample)))
    covered = Box(*(downsample * value for value in (left, top, right - left, bottom - top)))
    interpolation = cv2.INTER_AREA if step > downsample else cv2.INTER_CUBIC
    pixels = cv2.resize(
        overview[top:bottom, left:right], _compute_size(covered, step), interpolation=interpolation
    )
    return BackgroundImage(Image.fromarray(pixels), covered)


def read_background(slide: Slide, box: Box, step: float) -> BackgroundImage:
    """Read `box` from `slide` at `step` level-0 pixels per pixel; a large box at low power.

    Raises:
        SlideError: A part of `box` cannot be decoded.
    """
    is_small = box.width * box.height <= _MAX_FULL_RESOLUTION_PIXELS
    read_step = step if is_small else max(step, _LOW_POWER_MPP / slide.mpp)
    pixels = slide.read(*box, _compute_size(box, read_step))
    return BackgroundImage(Image.fromarray(pixels).resize(_compute_size(box, step)), box)


def draw_blank_background(maps: TileMaps, box: Box, step: float) -> BackgroundImage:
    """Draw the footprints of the tiles within `box`, for a slide whose image is not available."""
    image = Image.new("RGB", _compute_size(box, step), _BLANK_COLOUR)
    draw = ImageDraw.Draw(image)
    corners = np.hstack([maps.coords, maps.coords + maps.side]) - box[:2] * 2
    for rectangle in (corners * (image.size * 2) / (box[2:] * 2)).tolist():
        draw.rectangle(rectangle, _FOOTPRINT_COLOUR)
    return BackgroundImage(image, box)


def build_slide_background(
    overview: Pixels | None, downsample: float, maps: TileMaps
) -> BackgroundImage:
    """Return the whole canvas or, if `overview` is None, the tiles' footprints from its corner."""
    if overview is None:
        x, y, width, height = get_tissue_bounds(maps)
        box = Box(min(x, 0), min(y, 0), width + max(x, 0), height + max(y, 0))
        return draw_blank_background(maps, box, max(box.width, box.height) / _MAX_SIDE)
    box = Box(0, 0, overview.shape[1] * downsample, overview.shape[0] * downsample)
    longest_side = min(max(*overview.shape, _MIN_SIDE), _MAX_SIDE)
    return crop_background(overview, downsample, box, max(box) / longest_side)


def _compute_size(box: Box, step: float) -> tuple[int, int]:
    return max(1, round(box.width / step)), max(1, round(box.height / step))

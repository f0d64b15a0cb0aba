"""The tissue figure of a report: cropped, and rotated so that a long core fills the page."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gleason.arrays import Float64Array, Pixels
from gleason.errors import SlideError
from gleason.jpeg import encode_jpeg
from gleason.reports.figures.background import (
    BackgroundImage,
    crop_background,
    draw_blank_background,
    read_background,
)
from gleason.reports.figures.geometry import Box, get_tissue_corners
from gleason.reports.figures.hotspots import Hotspot
from gleason.reports.figures.layers import Layer
from gleason.reports.figures.lengths import LengthLabel, draw_lengths
from gleason.results import PieceMeasurement, TileMaps
from gleason.slides.discovery import SlideSource
from gleason.slides.scene import Scene
from gleason.slides.slide import Slide

_WIDE_SIZE, _HALF_WIDTH_SIZE, _THUMBNAIL_SIZE = (1600, 640), (900, 1000), (800, 280)
_THUMBNAIL_FOOTER = 26
_THUMBNAIL_QUALITY = 80
_MIN_ROTATION_GAIN = 1.2
_MARGIN_FRACTION = 0.03
_MAX_OVERVIEW_ENLARGEMENT = 1.5


@dataclass(frozen=True)
class SlideView:
    """What is available to illustrate a slide.

    Attributes:
        overview: The whole canvas at low resolution.
        downsample: Level-0 pixels per pixel of `overview`.
        mpp: Microns per level-0 pixel.
        scenes: The scanned areas; empty if the maps are not in the slide's own pixels.
        source: The slide's files.
    """

    overview: Pixels | None
    downsample: float
    mpp: float | None
    scenes: tuple[Scene, ...] = ()
    source: SlideSource | None = None


class ScaleBar(NamedTuple):
    """A bar of `microns`, whose length is `fraction` of the image's width."""

    microns: float
    fraction: float

    @property
    def label(self) -> str:
        """The length with its unit."""
        return f"{self.microns / 1000:g} mm" if self.microns >= 1000 else f"{self.microns:g} µm"


@dataclass(frozen=True, kw_only=True)
class TissueFigure:
    """JPEGs of one view of the tissue.

    Attributes:
        plain: The tissue alone; None if the slide's image is not available.
        mapped: The tissue under the map and the measured lengths; None without a map.
        thumbnail: A small copy of `mapped` or `plain` that includes a scale bar.
        wide: Whether each image takes the page's full width, or half of it.
        rotation_degrees: The anticlockwise rotation from the scan.
        markers: The hotspots' positions, as fractions of the width and the height.
        length_labels: The labels of the measured pieces.
        scale_bar: None if the scale is unknown.
    """

    plain: bytes | None
    mapped: bytes | None
    thumbnail: bytes
    wide: bool
    rotation_degrees: int
    markers: list[tuple[float, float]]
    length_labels: list[LengthLabel]
    scale_bar: ScaleBar | None


class _Frame(NamedTuple):
    """`matrix` (2, 3) maps level-0 pixels into an image of `size`, scaling them by `zoom`."""

    matrix: Float64Array
    size: tuple[int, int]
    zoom: float
    degrees: int
    wide: bool


def draw_tissue(
    view: SlideView,
    slide: Slide | None,
    maps: TileMaps,
    layer: Layer | None,
    hotspots: Sequence[Hotspot],
    pieces: Sequence[PieceMeasurement] = (),
) -> TissueFigure:
    """Draw the tissue with and without its map.

    Args:
        view: The slide's overview and scale.
        slide: The open slide, from which a short core is read at higher resolution.
        maps: The slide's maps, with at least one tile.
        layer: The layer to paint, or None.
        hotspots: The positions to mark.
        pieces: The pieces whose lengths are drawn along `maps.centre_lines`.
    """
    frame = _choose_frame(maps)
    box, step = _compute_source_box(frame), 1 / frame.zoom
    tissue = _read_tissue(view, slide, box, step)
    background = tissue or draw_blank_background(maps, box, step)
    plain = _warp_to_frame(background.image, background.box, frame)
    mapped, labels = None, []
    if layer:
        mapped = _warp_to_frame(background.overlay_layer(layer), background.box, frame)
        if pieces and maps.centre_lines is not None:
            labels = draw_lengths(mapped, maps.centre_lines, pieces, frame.matrix)
    centres = np.array([(hotspot.x, hotspot.y, 1) for hotspot in hotspots]).reshape(-1, 3)
    scale_bar = compute_scale_bar(frame.size[0] * step * view.mpp) if view.mpp else None
    return TissueFigure(
        plain=encode_jpeg(plain) if tissue else None,
        mapped=None if mapped is None else encode_jpeg(mapped),
        thumbnail=_draw_thumbnail(plain if mapped is None else mapped, scale_bar),
        wide=frame.wide,
        rotation_degrees=frame.degrees,
        markers=(centres @ frame.matrix.T / frame.size).tolist(),
        length_labels=labels,
        scale_bar=scale_bar,
    )


def compute_scale_bar(width_microns: float) -> ScaleBar:
    """Return the longest round bar within a quarter of an image that is `width_microns` wide."""
    limit = width_microns / 4
    decade = 10 ** math.floor(math.log10(limit))
    microns = max(digit * decade for digit in (1, 2, 5) if digit * decade <= limit)
    return ScaleBar(microns, microns / width_microns)


def _read_tissue(
    view: SlideView, slide: Slide | None, box: Box, step: float
) -> BackgroundImage | None:
    """Crop the overview or, where enlarging it would blur, read the slide."""
    if slide and step * _MAX_OVERVIEW_ENLARGEMENT < view.downsample:
        with suppress(SlideError):
            return read_background(slide, box, step)
    if view.overview is None:
        return None
    return crop_background(view.overview, view.downsample, box, step)


def _draw_thumbnail(pixels: Pixels, scale_bar: ScaleBar | None) -> bytes:
    """Fit `pixels`, in landscape orientation, above a scale bar in an image of constant width."""
    bar_pixels = scale_bar.fraction * pixels.shape[1] if scale_bar else 0
    if pixels.shape[0] > pixels.shape[1]:
        pixels = np.rot90(pixels)
    zoom = min(np.array(_THUMBNAIL_SIZE) / pixels.shape[1::-1])
    width, height = (max(1, round(side * zoom)) for side in pixels.shape[1::-1])
    resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    image = Image.new("RGB", (_THUMBNAIL_SIZE[0], height + _THUMBNAIL_FOOTER), "white")
    image.paste(Image.fromarray(resized), ((image.width - width) // 2, 0))
    if scale_bar:
        draw, y = ImageDraw.Draw(image), height + _THUMBNAIL_FOOTER // 2
        right = (image.width + width) // 2 - 2
        left = right - round(bar_pixels * zoom)
        draw.rectangle((left, y - 1, right - 1, y + 2), "black")
        label = f"{scale_bar.microns / 1000:g} mm"
        draw.text((left - 8, y), label, "black", ImageFont.load_default(19), anchor="rm")
    return encode_jpeg(image, quality=_THUMBNAIL_QUALITY)


def _choose_frame(maps: TileMaps) -> _Frame:
    """Keep the scan's orientation, unless a rotation makes the tissue clearly larger."""
    hull = cv2.convexHull(get_tissue_corners(maps).astype(np.float32)).reshape(-1, 2)
    edges = np.diff(cv2.boxPoints(cv2.minAreaRect(hull))[:3], axis=0)
    dx, dy = max(edges, key=lambda edge: math.hypot(*edge))
    axis_degrees = (round(math.degrees(math.atan2(dy, dx))) + 90) % 180 - 90
    points = hull.astype(np.float64)
    unrotated = (_build_frame(points, 0, wide=wide) for wide in (True, False))
    best = max(unrotated, key=lambda frame: frame.zoom)
    for degrees in (90, axis_degrees):
        rotated = _build_frame(points, degrees, wide=True)
        if rotated.zoom > _MIN_ROTATION_GAIN * best.zoom:
            best = rotated
    return best


def _build_frame(hull: Float64Array, degrees: int, *, wide: bool) -> _Frame:
    matrix = np.asarray(cv2.getRotationMatrix2D((0, 0), degrees, 1), np.float64)
    points = hull @ matrix[:, :2].T
    margin = _MARGIN_FRACTION * np.ptp(points, axis=0).max()
    extent = np.ptp(points, axis=0) + 2 * margin
    matrix[:, 2] = margin - points.min(0)
    zoom = float(min((_WIDE_SIZE if wide else _HALF_WIDTH_SIZE) / extent))
    width, height = (extent * zoom).round().astype(int).tolist()
    return _Frame(matrix * zoom, (width, height), zoom, degrees, wide)


def _compute_source_box(frame: _Frame) -> Box:
    width, height = frame.size
    corners = np.array([(0, 0, 1), (width, 0, 1), (0, height, 1), (width, height, 1)])
    points = corners @ cv2.invertAffineTransform(frame.matrix).T
    return Box(*points.min(0), *np.ptp(points, axis=0))


def _warp_to_frame(image: Image.Image, box: Box, frame: _Frame) -> Pixels:
    step_x, step_y = box.width / image.width, box.height / image.height
    # OpenCV puts integers at the centres of pixels; slide coordinates put them at the corners.
    to_slide = np.array(
        [(step_x, 0, box.x + step_x / 2), (0, step_y, box.y + step_y / 2), (0, 0, 1)]
    )
    matrix = frame.matrix @ to_slide - np.array([(0, 0, 0.5), (0, 0, 0.5)])
    pixels = cv2.warpAffine(np.asarray(image), matrix, frame.size, borderValue=(255, 255, 255))
    return np.asarray(pixels, np.uint8)

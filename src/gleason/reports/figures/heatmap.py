"""A map over the whole slide, as a JPEG that includes its legend."""

from dataclasses import replace

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gleason.arrays import Mask, Pixels
from gleason.jpeg import encode_jpeg
from gleason.reports.figures.background import BackgroundImage, build_slide_background
from gleason.reports.figures.layers import Layer, build_layers, draw_hatching
from gleason.reports.figures.legend import Colour, LegendKey
from gleason.reports.figures.tissue_mask import compute_tissue_mask
from gleason.results import TileMaps

LEGEND_HEIGHT = 56
ANNOTATION_COLOUR: Colour = (0, 200, 70)

_GLAND_GAP_PIXELS = 9  # About 70 um in the overview.
_SWATCH_SIDE = 16
_MARGIN = 10


def draw_heatmap(background: BackgroundImage, layer: Layer) -> bytes:
    """Return a JPEG of `layer` over `background`, with `LEGEND_HEIGHT` rows of legend below."""
    return encode_jpeg(_append_legend(background.overlay_layer(layer), layer))


def draw_outlined_heatmap(
    overview: Pixels, downsample: float, maps: TileMaps, cancer: Mask
) -> bytes:
    """Draw the default map under the outline of an annotation (FRCM-MIL, Figure 9).

    Args:
        overview: The whole canvas at low resolution.
        downsample: Level-0 pixels per pixel of `overview`.
        maps: A slide's maps; there is at least one.
        cancer: The annotated cancer, with the height and width of `overview`.

    Returns:
        A JPEG with a legend.
    """
    maps = replace(maps, tissue_mask=compute_tissue_mask(maps, overview, downsample))
    layer = build_layers(maps)[0]
    pixels = np.array(build_slide_background(overview, downsample, maps).overlay_layer(layer))
    # Annotations of single glands are merged into foci, because their outlines would hide the map.
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_GLAND_GAP_PIXELS, _GLAND_GAP_PIXELS))
    foci = cv2.morphologyEx(cancer * np.uint8(255), cv2.MORPH_CLOSE, kernel)
    mask = cv2.resize(foci, pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
    contours, _ = cv2.findContours(mask // 128, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    for colour, width in ((0, 40, 10), 3), (ANNOTATION_COLOUR, 1):
        cv2.drawContours(pixels, contours, -1, colour, width, cv2.LINE_AA)
    keys = (*layer.keys, LegendKey("Annotated cancer", ANNOTATION_COLOUR))
    return encode_jpeg(_append_legend(Image.fromarray(pixels), replace(layer, keys=keys)))


def _append_legend(image: Image.Image, layer: Layer) -> Image.Image:
    """Add the legend below `image`, so that pixel positions still scale to slide positions."""
    font = ImageFont.load_default(14)
    if layer.out_of_distribution:
        scale = "uncertain, the tissue is unlike the training slides"
    else:
        scale = "fixed scale" if layer.fixed else "percentile within this slide, not a cancer map"
    title = f"{layer.title}: {scale}. For research use. Not a diagnosis."
    entries = [(key.label, [key]) for key in layer.keys]
    if layer.ramp:
        entries.insert(0, ("Low to high", [LegendKey("", colour) for colour in layer.ramp]))
    widths = [_SWATCH_SIDE * len(keys) + font.getlength(label) + 24 for label, keys in entries]
    legend_width = round(max(font.getlength(title), sum(widths))) + 2 * _MARGIN

    size = max(image.width, legend_width), image.height + LEGEND_HEIGHT
    result = Image.new("RGB", size, "white")
    result.paste(image)
    draw = ImageDraw.Draw(result)
    draw.text((_MARGIN, image.height + 7), title, "black", font)
    x, y = _MARGIN, image.height + 31
    for (label, keys), width in zip(entries, widths, strict=True):
        for index, key in enumerate(keys):
            _draw_swatch(draw, key, x + index * _SWATCH_SIDE, y)
        draw.text((x + len(keys) * _SWATCH_SIDE + 6, y), label, "black", font)
        x += round(width)
    return result


def _draw_swatch(draw: ImageDraw.ImageDraw, key: LegendKey, x: int, y: int) -> None:
    box = x, y, x + _SWATCH_SIDE - 1, y + _SWATCH_SIDE - 1
    if key.style == "solid":
        draw.rectangle(box, key.colour)
    elif key.style == "outline":
        draw.ellipse(box, outline=key.colour, width=3)
    else:
        stripes = Image.fromarray(draw_hatching((_SWATCH_SIDE, _SWATCH_SIDE)))
        draw.bitmap((x, y), stripes, key.colour)

"""A model's maps as coloured layers that can be painted over any part of the slide."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image

from gleason.arrays import Float32Array, Float64Array, Mask
from gleason.reports.figures.geometry import (
    FIXED_POINT_BITS,
    Box,
    fill_rings,
    keep_polygons,
    project_rings,
)
from gleason.reports.figures.legend import (
    NOT_ASSESSED,
    NOT_ASSESSED_COLOUR,
    NOT_ASSESSED_KEY,
    NOT_SCORED_COLOUR,
    PATTERN_KEYS,
    SMALL_FOCUS_KEY,
    Colour,
    FillStyle,
    LegendKey,
)
from gleason.reports.figures.raster import CellRaster
from gleason.results import TileMaps, classify_tiles
from gleason.slides.tiling.unassessed import UnassessedCause

OPACITY = 0.55
# It divides the side of the viewer's tiles, so that stripes continue across them.
HATCH_PERIOD = 8

_HATCH_WIDTH = 3
_OUTLINE_WIDTH = 4
_MIN_VISIBLE_PERCENT = 10
_HIGH_PERCENT = 90
_PROBABILITY_LAYER = "tumour"
_CAUSE_NAMES = {
    UnassessedCause.UNREADABLE: "unreadable",
    UnassessedCause.INK: "hidden by ink",
    UnassessedCause.BLUR: "blurred",
}
_DESCRIPTIONS = {
    _PROBABILITY_LAYER: ("Tumour probability", "How likely each tile is to hold tumour"),
    "attention": ("Attention", "Where the model looked"),
    "selector": ("Selector attention", "Which tiles the model chose to read"),
    "activation": ("Class activation", "What moved the model towards cancer or a higher grade"),
    "gate": ("Spatial gate", "Where the model looked"),
}
_OUT_OF_DISTRIBUTION_MEANING = (
    "The tissue is unlike the training slides, so this map is only the model's suggestion."
    " Tissue without colour may hold cancer."
)


class Region(NamedTuple):
    """The outline of one class, in level-0 pixels.

    `tiles` is (N,) True for the tiles that the outline is derived from. `excluded` marks small
    foci that the score does not count, and `cause` says why tissue was not assessed.
    """

    name: str
    colour: Colour
    outline: shapely.MultiPolygon
    tiles: Mask | None = None
    excluded: bool = False
    cause: str | None = None

    @property
    def style(self) -> FillStyle:
        """How the region is painted."""
        return "hatched" if self.cause else "outline" if self.excluded else "solid"


class _Gradient(NamedTuple):
    """(H, W) `percents` over `raster.box`. Values under `min_percent` are not painted."""

    raster: CellRaster
    percents: NDArray[np.uint8]
    min_percent: int


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One map with its legend.

    Attributes:
        name: The name in file names and in `TileMaps.layers`.
        title: The name shown to the reader.
        meaning: Sentences that explain the colours.
        fixed: Whether the colours have the same meaning on every slide.
        out_of_distribution: Whether the slide is unlike the training slides.
        ramp: The legend's colours from low to high; empty without a gradient.
        keys: The legend's other entries.
        regions: The outlines that are painted, in order, over the gradient.
        trace_highlights: Returns further outlines, which are exported but not painted.
    """

    name: str
    title: str
    meaning: str
    fixed: bool = True
    out_of_distribution: bool = False
    ramp: tuple[Colour, ...] = ()
    keys: tuple[LegendKey, ...] = ()
    regions: tuple[Region, ...] = ()
    gradient: _Gradient | None = None
    trace_highlights: Callable[[], list[Region]] = list

    def paint(self, box: Box, size: tuple[int, int]) -> Image.Image:
        """Paint the map.

        Args:
            box: The part of the canvas to paint.
            size: The width and height of the result.

        Returns:
            A palette image that is transparent where nothing is painted.
        """
        palette = [(0, 0, 0), *(_get_viridis() if self.gradient else ())]
        if self.gradient:
            canvas = _paint_gradient(self.gradient, box, size)
        else:
            canvas = np.zeros(size[::-1], np.uint8)
        for region in self.regions:
            _paint_region(canvas, region, len(palette), box)
            palette.append(region.colour)
        image = Image.fromarray(canvas)
        image.putpalette(bytes(channel for colour in palette for channel in colour))
        image.info["transparency"] = 0
        return image


def build_layers(maps: TileMaps, *, out_of_distribution: bool = False) -> list[Layer]:
    """Build a layer for each map, with the tissue that was not assessed hatched on each.

    Args:
        maps: A slide's maps.
        out_of_distribution: Whether to describe the maps as suggestions, without probabilities.

    Returns:
        The layers, with the default first. If the model gives no map, there is one layer for the
        unassessed tissue, or none if there is no such tissue.
    """
    if not len(maps.coords):
        return []
    get_raster = cache(partial(CellRaster, maps))
    layers = []
    if maps.patterns is not None:
        layers.append(_build_pattern_layer(maps, maps.patterns, get_raster((1, 1))))
    for name, values in maps.layers.items():
        cells = reshape_to_cells(values)
        layers.append(_build_gradient_layer(name, cells, get_raster(cells.shape[1:])))
    if out_of_distribution:
        layers = [
            replace(layer, meaning=_OUT_OF_DISTRIBUTION_MEANING, out_of_distribution=True)
            for layer in layers
        ]
    unassessed = _trace_unassessed_regions(maps, get_raster((1, 1)))
    if not unassessed:
        return layers
    causes = ", ".join(str(region.cause) for region in unassessed)
    key = NOT_ASSESSED_KEY._replace(label=f"{NOT_ASSESSED} ({causes})")
    layers = layers or [Layer(name="quality", title="Quality", meaning="This method gives no map.")]
    return [
        replace(
            layer,
            meaning=f"{layer.meaning} Hatched tissue was not assessed, and may hold cancer.",
            keys=(*layer.keys, key),
            regions=(*layer.regions, *unassessed),
        )
        for layer in layers
    ]


def reshape_to_cells(values: Float32Array) -> Float32Array:
    """Reshape a layer's (N,) or (N, h, w) `values` to (N, h, w)."""
    return values[:, None, None] if values.ndim == 1 else values


def compute_percentiles(values: Float32Array) -> Float64Array:
    """Return the percentile of each of `values`. Ties get their mid-rank, so a flat map is 50."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(100 * (counts.cumsum() - counts / 2)[groups] / len(values))


def draw_hatching(shape: tuple[int, ...]) -> Mask:
    """Return diagonal stripes of `shape` (H, W)."""
    rows, columns = np.indices((HATCH_PERIOD, HATCH_PERIOD))
    stripes = (rows + columns) % HATCH_PERIOD < _HATCH_WIDTH
    return np.tile(stripes, [side // HATCH_PERIOD + 1 for side in shape])[: shape[0], : shape[1]]


def _build_pattern_layer(maps: TileMaps, patterns: Float32Array, raster: CellRaster) -> Layer:
    keys = list(PATTERN_KEYS)
    classes = classify_tiles(patterns)
    if maps.excluded is not None:
        classes = classes + len(keys) * (maps.excluded & (classes > 0))
    regions = []
    for label, outline in raster.trace_classes(classes).items():
        is_excluded, index = divmod(label - 1, len(keys))
        name, colour, _ = keys[index]
        regions.append(Region(name, colour, outline, classes == label, bool(is_excluded)))
    if small_foci := [region for region in regions if region.excluded]:
        keys.append(SMALL_FOCUS_KEY._replace(colour=small_foci[-1].colour))
    return Layer(
        name="patterns",
        title="Gleason patterns",
        meaning="Tissue is coloured where cancer is more likely than not, by its likeliest pattern."
        " The scale is the same on every slide, so tissue that the model reads as benign has no"
        " colour.",
        keys=tuple(keys),
        regions=tuple(regions),
    )


def _build_gradient_layer(name: str, values: Float32Array, raster: CellRaster) -> Layer:
    """Draw a probability on a fixed scale, and any other score as a percentile of the slide."""
    is_scored, is_probability = np.isfinite(values), name == _PROBABILITY_LAYER
    percents = np.full(values.shape, np.nan)
    scores = values[is_scored]
    percents[is_scored] = 100 * scores.clip(0, 1) if is_probability else compute_percentiles(scores)
    title, description = _DESCRIPTIONS.get(
        name, (name.capitalize(), "The model's score for each tile")
    )
    scale = (
        f"from 0 to 100% on every slide. Under {_MIN_VISIBLE_PERCENT}% has no colour."
        if is_probability
        else "as a percentile within this slide. It is not a map of cancer:"
        " a benign slide has a highest tile too."
    )
    unscored = [
        Region("Not scored", NOT_SCORED_COLOUR, outline)
        for outline in raster.trace_classes(~is_scored).values()
    ]

    def trace_highlights() -> list[Region]:
        is_high = percents.round() >= _HIGH_PERCENT
        tiles = np.asarray(is_high.any((1, 2)))
        return [
            Region(f"High {title.lower()}", _get_viridis()[-1], outline, tiles)
            for outline in raster.trace_classes(is_high).values()
        ]

    smoothed = cv2.convertScaleAbs(raster.interpolate(percents)).astype(np.uint8)
    return Layer(
        name=name,
        title=title,
        meaning=f"{description}, {scale}",
        fixed=is_probability,
        ramp=_get_viridis()[::10],
        keys=tuple(LegendKey(region.name, region.colour) for region in unscored),
        regions=tuple(unscored),
        gradient=_Gradient(raster, smoothed, _MIN_VISIBLE_PERCENT * is_probability),
        trace_highlights=trace_highlights,
    )


def _trace_unassessed_regions(maps: TileMaps, raster: CellRaster) -> list[Region]:
    if maps.unassessed_regions is None:
        return []
    regions = []
    for cause, cause_name in _CAUSE_NAMES.items():
        x, y, width, height, _ = maps.unassessed_regions[maps.unassessed_regions[:, 4] == cause].T
        if not len(x):
            continue
        # The extra pixel closes the gaps that rounding leaves between adjacent boxes.
        outline = shapely.union_all(shapely.box(x, y, x + width + 1, y + height + 1))
        # Only blurred tissue is visible in the overview and has tiles, so only it can be clipped.
        if cause == UnassessedCause.BLUR and maps.tissue_mask is not None:
            clipped = outline.intersection(raster.tissue_outline)
            outline = clipped if clipped.area else outline
        outline = keep_polygons(shapely.simplify(outline, 0))
        regions.append(Region(NOT_ASSESSED, NOT_ASSESSED_COLOUR, outline, cause=cause_name))
    return regions


def _paint_gradient(gradient: _Gradient, box: Box, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return each pixel's palette index: its percentage plus 1, or 0 where it is not painted."""
    source = gradient.raster.box
    source_step = np.array(source[2:]) / gradient.percents.shape[::-1]
    scale = np.array(box[2:]) / size / source_step
    shift = (np.array(box[:2]) - source[:2]) / source_step + scale / 2 - 0.5
    matrix = np.column_stack([np.diag(scale), shift])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    percents = cv2.warpAffine(gradient.percents, matrix, size, flags=flags)
    levels = np.arange(256)
    indices = np.where(levels < gradient.min_percent, 0, np.minimum(levels, 100) + 1)
    tissue = np.zeros(size[::-1], np.uint8)
    fill_rings(tissue, project_rings(gradient.raster.tissue_outline, box, size), 255)
    return np.asarray(cv2.LUT(percents, indices.astype(np.uint8)) & tissue, np.uint8)


def _paint_region(canvas: NDArray[np.uint8], region: Region, index: int, box: Box) -> None:
    rings = project_rings(region.outline, box, (canvas.shape[1], canvas.shape[0]))
    if not rings:
        return
    if region.style == "solid":
        fill_rings(canvas, rings, index)
        return
    if region.style == "hatched":
        inside = np.zeros_like(canvas)
        fill_rings(inside, rings, 1)
        canvas[inside.view(bool) & draw_hatching(canvas.shape)] = index
    width = _OUTLINE_WIDTH if region.style == "outline" else 1
    cv2.polylines(canvas, rings, True, (index,), width, shift=FIXED_POINT_BITS)


@cache
def _get_viridis() -> tuple[Colour, ...]:
    """Return the colours of 0% to 100%."""
    colours = cv2.applyColorMap(np.linspace(0, 255, 101).astype(np.uint8), cv2.COLORMAP_VIRIDIS)
    return tuple((int(red), int(green), int(blue)) for blue, green, red in colours.reshape(-1, 3))

"""Deep-zoom tiles of a slide and of its maps. Both use one grid, so they stay aligned."""

import io
import math
import weakref
from contextlib import ExitStack

from gleason.jpeg import encode_jpeg
from gleason.reports.figures.geometry import Box
from gleason.reports.figures.layers import build_layers
from gleason.results import TileMaps
from gleason.slides.discovery import SlideSource
from gleason.slides.opening import open_slide

TILE_SIZE = 512


class DeepZoomSource:
    """An open slide with its map layers. It is closed when the last request releases it.

    Attributes:
        max_level: The level of the slide's level-0 pixels. Each lower level is half as wide.
        tissue_bounds: The bounding box of the graded tiles, or of the slide without maps.

    Raises:
        SlideError: The slide cannot be opened.
    """

    def __init__(
        self, source: SlideSource, maps: TileMaps | None, *, out_of_distribution: bool
    ) -> None:
        stack = ExitStack()
        self.slide = stack.enter_context(open_slide(source))
        weakref.finalize(self, stack.close)
        self.layers = build_layers(maps, out_of_distribution=out_of_distribution) if maps else []
        self.tissue_bounds = Box(*self.slide.origin, *self.slide.extent)
        if maps:
            corner = maps.coords.min(0)
            extent = maps.coords.max(0) + maps.side - corner
            self.tissue_bounds = Box(*corner.tolist(), *extent.tolist())
        self.max_level = math.ceil(math.log2(max(self.slide.size)))

    def render_image_tile(self, level: int, column: int, row: int) -> bytes:
        """Return a tile of the slide as JPEG. Raises IndexError outside the pyramid."""
        box, size = self._locate_tile(level, column, row)
        return encode_jpeg(self.slide.read(*box, size))

    def render_map_tile(self, layer: int, level: int, column: int, row: int) -> bytes:
        """Return a tile of `layers[layer]` as PNG. Raises IndexError outside the pyramid."""
        buffer = io.BytesIO()
        self.layers[layer].paint(*self._locate_tile(level, column, row)).save(buffer, "PNG")
        return buffer.getvalue()

    def _locate_tile(self, level: int, column: int, row: int) -> tuple[Box, tuple[int, int]]:
        """Return the tile's box in level-0 pixels, and its size in output pixels."""
        if level > self.max_level:
            raise IndexError(level)
        downsample = 1 << (self.max_level - level)
        span = TILE_SIZE * downsample
        x, y = column * span, row * span
        width, height = min(span, self.slide.size[0] - x), min(span, self.slide.size[1] - y)
        if min(width, height) <= 0:
            raise IndexError(column, row)
        size = math.ceil(width / downsample), math.ceil(height / downsample)
        return Box(x, y, width, height), size

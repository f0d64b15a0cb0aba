"""Synthetic needle biopsies with schematic Gleason patterns. Lengths are in pixels."""

import math
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from gleason.arrays import Float64Array, Pixels
from gleason.grades import GleasonScore
from gleason.slides.pyramid import write_pyramid

MPP = 0.5
_CORE_WIDTH = 640
_MARGIN = 192
_BEND_AMPLITUDE = 70

_GLASS = (246, 245, 247)
_STROMA = (232, 165, 198)
_FIBRES = ((218, 132, 178), (242, 196, 218))
_PALE_CYTOPLASM = (226, 196, 226)
_DARK_CYTOPLASM = (184, 134, 194)
_NUCLEUS = (84, 48, 134)

Colour = tuple[int, int, int]
Points = Float64Array


def draw_biopsy(path: Path, score: GleasonScore, seed: int, *, length_mm: float = 1.3) -> None:
    """Write a synthetic slide of one core at 0.5 um per pixel.

    Args:
        path: The output TIFF.
        score: The Gleason score that the glands depict.
        seed: The random seed; equal arguments give identical files.
        length_mm: The length of the core.

    Raises:
        OutputError: The file cannot be written.
    """
    rng = np.random.default_rng(seed)
    length = round(length_mm * 1000 / MPP)
    canvas = _Canvas(length, rng)
    start = 0.0
    for pattern, fraction in _sample_zones(score, rng):
        spacing, draw_gland = _GLAND_STYLES[pattern]
        for centre in canvas.sample_grid(start, start + fraction * length, spacing):
            draw_gland(canvas, centre)
        start += fraction * length
    write_pyramid(path, canvas.render_slide(), MPP)


def _sample_zones(score: GleasonScore, rng: np.random.Generator) -> list[tuple[int, float]]:
    """Return the pattern (0 is benign) and length fraction of each zone of the core."""
    if not score.primary:
        return [(0, 1.0)]
    tumour_fraction, secondary_fraction = rng.uniform(0.6, 0.85), rng.uniform(0.25, 0.35)
    zones = [
        (0, 1 - tumour_fraction),
        (score.primary, tumour_fraction * (1 - secondary_fraction)),
        (score.secondary, tumour_fraction * secondary_fraction),
    ]
    return zones if rng.random() < 0.5 else zones[::-1]


class _Canvas:
    """A straight strip of stroma on which glands are drawn."""

    def __init__(self, length: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.pixels = np.empty((_CORE_WIDTH, length, 3), np.uint8)
        cv2.rectangle(self.pixels, (0, 0), (length, _CORE_WIDTH), _STROMA, cv2.FILLED)
        for colour in _FIBRES:
            starts = self.sample_grid(0, length, 22)
            strokes = rng.normal((16, 0), (4, 4), (len(starts), 4, 2)).cumsum(axis=1)
            fibres = (starts[:, None] + strokes - (40, 0)).astype(np.int32)
            cv2.polylines(self.pixels, list(fibres), False, colour, 2)
        self.draw_nuclei(self.sample_grid(0, length, 60), (8, 2))

    def sample_grid(self, start: float, stop: float, spacing: float) -> Points:
        """Return a jittered grid of points between x = `start` and x = `stop`."""
        column_count, row_count = (
            max(1, round((stop - start) / spacing)),
            round(_CORE_WIDTH / spacing),
        )
        indices = np.mgrid[:column_count, :row_count].reshape(2, -1).T
        points = indices + self.rng.uniform(0.25, 0.75, indices.shape)
        return np.asarray(
            points * ((stop - start) / column_count, _CORE_WIDTH / row_count) + (start, 0)
        )

    def sample_outline(
        self, radius: float, point_count: int, *, fold_count: int = 2, fold_depth: float = 0.1
    ) -> Points:
        angles = np.linspace(0, math.tau, point_count, endpoint=False)
        fold_phase, ellipse_phase = self.rng.uniform(0, math.tau, 2)
        radii = (
            1
            + fold_depth * np.sin(fold_count * angles + fold_phase)
            + 0.1 * np.sin(2 * angles + ellipse_phase)
        )
        return np.asarray(radius * radii * [np.cos(angles), np.sin(angles)]).T

    def fill_polygon(self, outline: Points, colour: Colour) -> None:
        cv2.fillPoly(self.pixels, [outline.astype(np.int32)], colour)

    def draw_nuclei(self, centres: Points, axes: tuple[int, int]) -> None:
        positions = (centres + self.rng.normal(0, 1.2, centres.shape)).astype(int).tolist()
        angles = self.rng.normal(0, 25, len(positions)).tolist()
        colours = (self.rng.uniform(0.8, 1.3, (len(positions), 1)) * _NUCLEUS).tolist()
        for centre, angle, colour in zip(positions, angles, colours, strict=True):
            cv2.ellipse(self.pixels, centre, axes, angle, 0, 360, colour, cv2.FILLED)

    def render_slide(self) -> Pixels:
        """Return the strip on glass, with noise, rounded ends and a sinusoidal bend."""
        height, length, _ = self.pixels.shape
        noise = self.rng.integers(0, 22, (height, length), np.uint8)
        stained = cv2.subtract(self.pixels, cv2.cvtColor(noise, cv2.COLOR_GRAY2RGB))
        strip = cv2.GaussianBlur(stained, (3, 3), 0.7)
        slide = np.empty((height + 2 * _MARGIN, length + 2 * _MARGIN, 3), np.uint8)
        cv2.rectangle(slide, (0, 0), slide.shape[1::-1], _GLASS, cv2.FILLED)
        phase = self.rng.uniform(0, math.tau)
        for x in range(0, length, 4):
            end_proximity = max(0, height / 3 - min(x, length - x)) / (height / 3)
            trim = round(
                height / 2 * (1 - math.sqrt(1 - end_proximity**2)) + 5 + 5 * math.sin(x / 60)
            )
            top = _MARGIN + round(_BEND_AMPLITUDE * math.sin(phase + x / 700))
            band = strip[trim : height - trim, x : x + 4]
            slide[top + trim :, _MARGIN + x :][: len(band), : band.shape[1]] = band
        return slide


def _draw_benign_gland(canvas: _Canvas, centre: Points) -> None:
    """Draw a large, infolded gland with pale cells on a basal layer."""
    outline = canvas.sample_outline(canvas.rng.uniform(85, 110), 64, fold_count=5)
    papillae = 0.58 + 0.1 * np.sin(np.linspace(0, 9 * math.tau, len(outline)))
    canvas.fill_polygon(centre + outline, _PALE_CYTOPLASM)
    canvas.fill_polygon(centre + outline * papillae[:, None], _GLASS)
    canvas.draw_nuclei(centre + outline, (4, 3))
    canvas.draw_nuclei(centre + 0.88 * outline, (4, 4))


def _draw_discrete_gland(canvas: _Canvas, centre: Points) -> None:
    """Draw a small, round, separate gland with one layer of cells."""
    outline = canvas.sample_outline(canvas.rng.uniform(32, 42), 14)
    canvas.fill_polygon(centre + outline, _DARK_CYTOPLASM)
    canvas.fill_polygon(centre + 0.45 * outline, _GLASS)
    canvas.draw_nuclei(centre + 0.82 * outline, (6, 5))


def _draw_cribriform_gland(canvas: _Canvas, centre: Points) -> None:
    """Draw a fused mass of cells with many small lumens."""
    canvas.fill_polygon(centre + canvas.sample_outline(125, 32, fold_count=3), _DARK_CYTOPLASM)
    canvas.draw_nuclei(centre + canvas.rng.uniform(-85, 85, (70, 2)), (6, 5))
    for offset in (*canvas.sample_outline(82, 9), *canvas.sample_outline(32, 3)):
        canvas.fill_polygon(
            centre + offset + canvas.sample_outline(canvas.rng.uniform(13, 21), 12), _GLASS
        )


def _draw_solid_nest(canvas: _Canvas, centre: Points) -> None:
    """Draw a sheet of large, crowded cells without a lumen."""
    canvas.fill_polygon(centre + canvas.sample_outline(42, 10), _DARK_CYTOPLASM)
    canvas.draw_nuclei(centre + canvas.rng.uniform(-32, 32, (9, 2)), (8, 7))


# By pattern: the spacing of the glands, and the function that draws one.
_GLAND_STYLES: dict[int, tuple[int, Callable[[_Canvas, Points], None]]] = {
    0: (290, _draw_benign_gland),
    3: (95, _draw_discrete_gland),
    4: (210, _draw_cribriform_gland),
    5: (64, _draw_solid_nest),
}

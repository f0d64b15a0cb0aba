"""Detection of pen ink, and of the tissue under it.

On glass, ink is a wide, dense mark of any colour. Over tissue, which shows through it, ink is
found by a hue that haematoxylin and eosin cannot give, or by following a stroke from the glass.
"""

import cv2
import numpy as np

from gleason.arrays import Mask, Pixels
from gleason.slides.segmentation.colour import (
    ColourChannels,
    compute_optical_density,
    sample_pixels,
    subtract_clipped,
)
from gleason.slides.segmentation.morphology import (
    close_mask,
    dilate_mask,
    erode_mask,
    iterate_components,
    open_mask,
    select_seeded_components,
)

# Margin dye has a pen's colours, and so can blood in a vessel or a bubble's rim, but each is
# narrower than a stroke.
_MIN_STROKE_RADIUS_UM = 28
_MIN_RED_STROKE_RADIUS_UM = 60
_MIN_GREY_STROKE_RADIUS_UM = 76
_MAX_STROKE_WIDTH_UM = 1000
_FRINGE_UM = 200
_EDGE_UM = 16
# Tinted glass is lighter than this in every channel.
MAX_INK_VALUE = 190
_MAX_OPAQUE_VALUE = 48
_MAX_GREY_CHROMA = 32
_MAX_GREY_INK_VALUE = 128
_BRIGHTNESS_TOLERANCE = 15
_MAX_FOLLOWED_UM = 2000
_MIN_UNCOVERED_FRACTION = 0.25


def find_pen_colours(channels: ColourChannels) -> Mask:
    """Return the green, blue and black pixels of an overview; H&E gives none of these."""
    red, green, blue = channels.red, channels.green, channels.blue
    green_over_red = subtract_clipped(green, red)
    blue_over_red = subtract_clipped(blue, red)
    greenish = (green_over_red > 12) & (subtract_clipped(blue, green) < green_over_red)
    # Haematoxylin alone is also pale blue, but its nuclei give it local contrast.
    pale_blue = (green >= red) & (blue_over_red > 20) & (channels.local_range < 12)
    deep_blue = (red < blue // 5 * 2) & (blue_over_red > 40) & (subtract_clipped(red, green) < 8)
    black = (channels.brightest < 64) & (channels.chroma < _MAX_GREY_CHROMA)
    return greenish | pale_blue | (green_over_red > 24) | deep_blue | black


def find_ink_by_hue(channels: ColourChannels, pen_coloured: Mask, mpp: float) -> Mask:
    """Find wide strokes with a hue that H&E cannot give, on glass or over tissue.

    Args:
        channels: The overview's channels.
        pen_coloured: Result of `find_pen_colours`.
        mpp: Microns per pixel.

    Returns:
        Mask of the strokes and their paler fringes.
    """
    # Eosin transmits some blue, even in blood. Red, orange and yellow ink do not.
    red = (np.maximum(channels.green, channels.blue) < channels.red // 4) & (channels.red > 100)
    warm = red | ((subtract_clipped(channels.green, channels.blue) > 50) & (channels.red > 150))
    dense = pen_coloured & (channels.darkest <= MAX_INK_VALUE)
    cores = erode_mask(warm, _MIN_RED_STROKE_RADIUS_UM / mpp)
    cores |= _find_stroke_cores(channels, dense, mpp)
    if not cores.any():
        return cores
    tinted = ~channels.pink_or_purple & ((channels.chroma >= 7) | (channels.brightest < 200))
    dark_grey = tinted & (channels.brightest < 160) & (channels.chroma < 48)
    wide = erode_mask(dense | dark_grey, _MIN_STROKE_RADIUS_UM / mpp)
    cores = select_seeded_components(cores, cores | wide)
    strokes = select_seeded_components(cores, cores | pen_coloured | warm)
    strokes &= dilate_mask(cores, _FRINGE_UM / mpp)
    fringe = tinted & dilate_mask(strokes, _FRINGE_UM / mpp)
    return dilate_mask(select_seeded_components(cores, strokes | fringe), _EDGE_UM / mpp)


def find_ink_in_marks(
    balanced: Pixels, channels: ColourChannels, marks: Mask, tissue: Mask, mpp: float
) -> Mask:
    """Select the marks that are pen strokes, and follow each across the tissue that it touches.

    Args:
        balanced: RGB overview whose glass is white.
        channels: The overview's channels.
        marks: Areas that lack tissue's texture.
        tissue: Stained pixels outside the marks.
        mpp: Microns per pixel.

    Returns:
        Mask of the strokes.
    """
    if not marks.any():
        return marks
    cores = _find_stroke_cores(channels, marks & (channels.darkest <= MAX_INK_VALUE), mpp)
    strokes = select_seeded_components(cores, marks)
    ink = strokes.copy()
    for window, stroke in iterate_components(strokes, margin=round(_MAX_FOLLOWED_UM / mpp)):
        if (dilate_mask(stroke, _EDGE_UM / mpp) & tissue[window]).any():
            pixels = np.ascontiguousarray(balanced[window])
            ink[window] |= _follow_stroke(pixels, stroke, tissue[window], mpp)
    return ink


def estimate_hidden_tissue(ink: Mask, tissue: Mask, channels: ColourChannels, mpp: float) -> Mask:
    """Estimate which ink lies over tissue.

    Args:
        ink: Mask of all ink.
        tissue: Mask of the visible tissue.
        channels: The overview's channels.
        mpp: Microns per pixel.

    Returns:
        The ink that crosses tissue, or through which tissue's detail shows.
    """
    if not ink.any():
        return ink
    edge = _EDGE_UM / mpp
    adjacent = select_seeded_components(dilate_mask(tissue, edge), ink)
    crossing = adjacent & close_mask(tissue, _MAX_STROKE_WIDTH_UM / 2 / mpp)
    # Ink lies on the coverslip, out of focus, so fine detail within it belongs to the section.
    detail = cv2.absdiff(channels.green, cv2.medianBlur(channels.green, 3))
    detailed = erode_mask(ink, 3 * edge) & (cv2.blur(detail, (5, 5)) >= 2)
    return crossing | (ink & dilate_mask(erode_mask(detailed, edge), 3 * edge))


def _find_stroke_cores(channels: ColourChannels, candidates: Mask, mpp: float) -> Mask:
    """Erode by the minimum radius of a stroke, which is larger for grey, the colour of rims."""
    grey = (channels.chroma < _MAX_GREY_CHROMA) & (channels.brightest > _MAX_OPAQUE_VALUE)
    dark = candidates & (~grey | (channels.brightest <= _MAX_GREY_INK_VALUE))
    narrow_cores = erode_mask(candidates & ~grey, _MIN_STROKE_RADIUS_UM / mpp)
    return narrow_cores | erode_mask(dark, _MIN_GREY_STROKE_RADIUS_UM / mpp)


def _follow_stroke(pixels: Pixels, stroke: Mask, tissue: Mask, mpp: float) -> Mask:
    """Find the tissue whose optical density is that of the other tissue plus the stroke's."""
    ink_colour = np.median(sample_pixels(pixels, stroke), axis=0).astype(np.uint8)
    darker = cv2.inRange(pixels, np.zeros(3), ink_colour + np.float64(_BRIGHTNESS_TOLERANCE)) > 0
    # Nothing under ink, not even a lumen, is brighter than the ink on glass.
    possibly_covered = open_mask(close_mask(darker, 1), _MIN_STROKE_RADIUS_UM / mpp)
    uncovered = tissue & ~possibly_covered
    if np.count_nonzero(uncovered) < _MIN_UNCOVERED_FRACTION * np.count_nonzero(tissue):
        return stroke
    smoothed = np.asarray(cv2.blur(pixels, (5, 5)), np.uint8)
    reference = compute_optical_density(sample_pixels(smoothed, uncovered))
    ink_density = compute_optical_density(ink_colour)
    # Fisher's linear discriminant between uncovered and covered tissue.
    weights = np.linalg.solve(np.cov(reference.T, bias=True) + 1e-3 * np.eye(3), ink_density)
    threshold = weights @ (reference.mean(axis=0) + ink_density / 2)
    covered = np.zeros_like(stroke)
    candidates = possibly_covered & tissue
    covered[candidates] = compute_optical_density(smoothed[candidates]) @ weights > threshold
    strokes = stroke | (possibly_covered & ~tissue) | covered
    strokes = select_seeded_components(stroke, open_mask(strokes, _MIN_STROKE_RADIUS_UM / mpp))
    return stroke | dilate_mask(strokes & covered, 1.5 * _EDGE_UM / mpp)

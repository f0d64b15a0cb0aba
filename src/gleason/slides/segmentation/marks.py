"""Detection of marks: coloured or dark areas that lack tissue's texture.

Pen strokes, bubble rims, a coverslip's edge and patches of tinted glass are marks. Smooth areas
inside tissue, and tissue that is far out of focus, are not.
"""

import cv2
import numpy as np

from gleason.arrays import Float64Array, Mask, Pixels
from gleason.slides.segmentation.colour import compute_optical_density, sample_pixels
from gleason.slides.segmentation.morphology import (
    close_mask,
    dilate_mask,
    erode_mask,
    iterate_components,
    remove_small_objects,
    select_seeded_components,
)
from gleason.slides.segmentation.texture import find_texture

_MIN_MARK_AREA_UM2 = 100**2
_MAX_REMNANT_AREA_UM2 = 120**2
_MAX_BRIDGED_RADIUS_UM = 72
_MIN_ENCLOSED_FRACTION = 0.7
_MAX_MARGINAL_AREA_UM2 = 250**2
# A coarser overview does not resolve the texture of dense tissue.
_MAX_TEXTURE_MPP = 16
# The response to texture or to an edge spreads this far, in pixels.
_TEXTURE_RADIUS = 5
_EXTENSION_RADIUS = 2 * _TEXTURE_RADIUS
_COLOUR_TOLERANCE = 10
_COARSE_FACTOR = 4
_MIN_COARSE_TEXTURE_FRACTION = 0.2
_MIN_SIMILAR_HUE_COSINE = 0.98
_MIN_SAME_HUE_COSINE = 0.998
_MAX_STAIN_GREYNESS = 0.75
_MAX_DENSITY_RATIO = 1.7


def find_marks(balanced: Pixels, foreground: Mask, textured: Mask, mpp: float) -> Mask:
    """Find the parts of the foreground that are not tissue, whatever their colour.

    Args:
        balanced: RGB overview whose glass is white.
        foreground: Pixels that are coloured or dark.
        textured: Pixels that have tissue's texture.
        mpp: Microns per pixel.

    Returns:
        Mask of the marks on glass. It omits the parts of a mark through which tissue shows.
    """
    if mpp > _MAX_TEXTURE_MPP:
        return np.zeros_like(foreground)
    min_mark_area, max_remnant_area = _MIN_MARK_AREA_UM2 / mpp**2, _MAX_REMNANT_AREA_UM2 / mpp**2
    smooth = remove_small_objects(foreground & ~dilate_mask(textured, 1), min_mark_area)
    if not smooth.any():
        return smooth
    tissue = remove_small_objects(foreground & textured, max_remnant_area)
    # A narrow smooth band across tissue is a fold, or a bubble's rim over the tissue.
    tissue_hull = close_mask(tissue, _MAX_BRIDGED_RADIUS_UM / mpp)
    # A straight edge of the tissue masks the texture beside it.
    smooth &= ~dilate_mask(tissue_hull, _TEXTURE_RADIUS)
    smooth = remove_small_objects(smooth, min_mark_area)
    tissue_density = _compute_mean_density(balanced, tissue) if tissue.any() else None
    marks = np.zeros_like(smooth)
    for window, component in iterate_components(smooth, margin=_EXTENSION_RADIUS):
        pixels = np.ascontiguousarray(balanced[window])
        if not _is_smooth_tissue(pixels, component, tissue_hull[window], tissue_density, mpp):
            marks[window] |= _extend_by_colour(pixels, component)
    if not marks.any():
        return marks
    # The ends and crossings of strokes vary in every direction, like a small piece of tissue.
    remnants = foreground & ~marks
    remnants &= ~remove_small_objects(remnants, max_remnant_area)
    return select_seeded_components(marks, marks | remnants)


def _measure_tissue_border(component: Mask, tissue: Mask) -> float:
    """Return the fraction of a component's outer border that is tissue."""
    padded = np.pad(component, _EXTENSION_RADIUS).view(np.uint8)
    contours, _ = cv2.findContours(padded, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.asarray(cv2.fillPoly(padded, contours, (1,))).view(np.bool_)
    border = dilate_mask(filled, _EXTENSION_RADIUS) & ~dilate_mask(filled, _TEXTURE_RADIUS)
    return float(np.pad(tissue, _EXTENSION_RADIUS)[border].mean())


def _is_smooth_tissue(
    pixels: Pixels, component: Mask, tissue: Mask, tissue_density: Float64Array | None, mpp: float
) -> bool:
    """Test whether a smooth component is blood, secretion, hyaline stroma or defocused tissue."""
    border_fraction = _measure_tissue_border(component, tissue)
    if border_fraction >= _MIN_ENCLOSED_FRACTION:
        return True
    density = _compute_mean_density(pixels, component)
    if density.argmax() != 1 or density.min() > _MAX_STAIN_GREYNESS * density.max():
        return False
    if border_fraction and np.count_nonzero(component) * mpp**2 <= _MAX_MARGINAL_AREA_UM2:
        return True
    if tissue_density is None:
        return _has_coarse_texture(pixels, component)
    norm, tissue_norm = np.linalg.norm(density), np.linalg.norm(tissue_density)
    if not 1 / _MAX_DENSITY_RATIO <= norm / tissue_norm <= _MAX_DENSITY_RATIO:
        return False
    cosine = density @ tissue_density / (norm * tissue_norm)
    if border_fraction and cosine >= _MIN_SAME_HUE_COSINE:
        return True
    return bool(cosine >= _MIN_SIMILAR_HUE_COSINE) and _has_coarse_texture(pixels, component)


def _has_coarse_texture(pixels: Pixels, component: Mask) -> bool:
    size = [max(1, length // _COARSE_FACTOR) for length in component.shape[::-1]]
    coarse = np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), np.uint8)
    coarse_component = cv2.resize(component.view(np.uint8), size, interpolation=cv2.INTER_AREA)
    interior = erode_mask(coarse_component > 0, 2)
    return bool(
        interior.any() and find_texture(coarse)[interior].mean() >= _MIN_COARSE_TEXTURE_FRACTION
    )


def _extend_by_colour(pixels: Pixels, component: Mask) -> Mask:
    """Extend a mark to the edge of adjacent tissue, whose texture spreads into the mark."""
    colour = np.median(sample_pixels(pixels, component), axis=0)
    same_colour = cv2.inRange(pixels, colour - _COLOUR_TOLERANCE, colour + _COLOUR_TOLERANCE) > 0
    extended = component | (same_colour & dilate_mask(component, _EXTENSION_RADIUS))
    return select_seeded_components(component, extended)


def _compute_mean_density(pixels: Pixels, mask: Mask) -> Float64Array:
    mean_colour = np.rint(cv2.mean(pixels, mask.view(np.uint8))[:3]).astype(np.uint8)
    return compute_optical_density(mean_colour)

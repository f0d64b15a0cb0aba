"""Segmentation of the tissue on a slide's overview."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from gleason.arrays import Mask, Pixels
from gleason.errors import SlideError
from gleason.slides.annotations.geojson import get_scene_slices, read_region_mask
from gleason.slides.segmentation.colour import (
    MAX_BLACK,
    ColourChannels,
    is_brightfield,
    subtract_clipped,
)
from gleason.slides.segmentation.glass import Glass, estimate_glass
from gleason.slides.segmentation.ink import (
    MAX_INK_VALUE,
    estimate_hidden_tissue,
    find_ink_by_hue,
    find_ink_in_marks,
    find_pen_colours,
)
from gleason.slides.segmentation.marks import find_marks
from gleason.slides.segmentation.morphology import (
    close_mask,
    dilate_mask,
    erode_mask,
    open_mask,
    remove_small_objects,
)
from gleason.slides.segmentation.overview import Overview, read_overview
from gleason.slides.segmentation.stain import check_he_stain, find_stain_warnings
from gleason.slides.segmentation.texture import find_texture
from gleason.slides.slide import Slide

_MAX_CRACK_RADIUS_UM = 8
_MIN_UNSCANNED_RADIUS_UM = 24
_MAX_DYE_DISTANCE_UM = 60
_MIN_FRAGMENT_AREA_UM2 = 50**2
_MAX_LUMEN_AREA_UM2 = 150**2
_MIN_PALE_RADIUS_PIXELS = 3
_MIN_PALE_DISTANCE_UM = 100
_MAX_PEN_OVER_TISSUE_FRACTION = 0.6


@dataclass(frozen=True)
class Tissue:
    """The segmentation of a slide. Every mask has the overview's height and width.

    Attributes:
        overview: RGB image of the whole canvas, as scanned.
        downsample: Level-0 pixels per overview pixel.
        mpp: Microns per overview pixel.
        mask: Visible tissue. It includes areas that are damaged at every level, so that their
            loss is counted.
        ink: Pen marks, on glass or over tissue.
        hidden: The part of `ink` that is estimated to cover tissue.
        blanked: Pixels that are white in tiles: ink, other marks on glass, black unscanned areas,
            and everything outside the region.
        glass: Colour of the glass.
        warnings: Findings that call for a review.
    """

    overview: Pixels
    downsample: float
    mpp: float
    mask: Mask
    ink: Mask
    hidden: Mask
    blanked: Mask
    glass: Glass
    warnings: tuple[str, ...]

    @property
    def area_mm2(self) -> float:
        """The area of visible tissue."""
        return self._measure_area_mm2(self.mask)

    @property
    def hidden_mm2(self) -> float:
        """The estimated area of tissue under ink."""
        return self._measure_area_mm2(self.hidden)

    @property
    def pen_mm2(self) -> float:
        """The area of all pen marks."""
        return self._measure_area_mm2(self.ink)

    def _measure_area_mm2(self, mask: Mask) -> float:
        return int(np.count_nonzero(mask)) * (self.mpp / 1000) ** 2


def find_tissue(slide: Slide, region: Path | None = None) -> Tissue:
    """Find a slide's visible tissue, and check that it is stained with H&E.

    Args:
        slide: Open slide.
        region: GeoJSON file with the polygons to which the tissue is limited.

    Returns:
        The segmentation. Its mask is empty if the slide has no tissue.

    Raises:
        SlideError: If the slide is not a brightfield image, is not H&E or is too damaged, or if
            `region` cannot be read.
    """
    overview = read_overview(slide)
    _check_brightfield(slide, overview)
    tissue = segment_overview(overview, overview.downsample * slide.mpp)
    if region:
        inside = read_region_mask(region, slide.scenes, tissue.mask.shape, overview.downsample)
        tissue = replace(
            tissue,
            mask=tissue.mask & inside,
            hidden=tissue.hidden & inside,
            blanked=tissue.blanked | ~inside,
        )
    section = tissue.mask & ~overview.damaged
    # A blue or green stain has a pen's hue, but unlike a stroke it is all tissue.
    if tissue.hidden_mm2 > _MAX_PEN_OVER_TISSUE_FRACTION * tissue.pen_mm2:
        section |= tissue.hidden
    check_he_stain(slide, section, overview.downsample, tissue.glass)
    return tissue


def segment_overview(overview: Overview, mpp: float) -> Tissue:
    """Separate tissue from glass, ink, other marks and unscanned areas.

    Args:
        overview: Overview of a brightfield slide.
        mpp: Microns per overview pixel.

    Returns:
        The segmentation of the whole canvas.
    """
    textured = find_texture(overview.pixels)
    glass = estimate_glass(overview.pixels, textured)
    balanced = glass.balance_white(overview.pixels)
    channels = ColourChannels.from_pixels(balanced)
    unscanned = _find_unscanned(channels, mpp)
    pen_coloured = find_pen_colours(channels) & ~unscanned
    ink = find_ink_by_hue(channels, pen_coloured, mpp) & ~unscanned
    stained = channels.stained
    foreground = (stained | (channels.darkest <= MAX_INK_VALUE)) & ~unscanned
    pale = _find_pale_tissue(channels, textured, mpp)
    marks = find_marks(balanced, foreground & ~pale, textured, mpp)
    stained = (stained | pale) & ~(marks | unscanned)
    ink = ink | find_ink_in_marks(balanced, channels, marks, stained, mpp)
    blanked = ink | marks | unscanned
    visible = _build_tissue_mask(stained & ~blanked, pen_coloured, mpp) & ~blanked
    mask = visible | overview.damaged
    return Tissue(
        overview=overview.pixels,
        downsample=overview.downsample,
        mpp=mpp,
        mask=mask,
        ink=ink,
        hidden=estimate_hidden_tissue(ink, mask, channels, mpp),
        blanked=blanked,
        glass=glass,
        warnings=find_stain_warnings(balanced, visible),
    )


def _check_brightfield(slide: Slide, overview: Overview) -> None:
    windows = (get_scene_slices(scene, overview.downsample) for scene in slide.scenes)
    scanned = np.concatenate([overview.pixels[window].reshape(-1, 3) for window in windows])
    if not is_brightfield(scanned):
        raise SlideError(
            f"{slide.name}: not a colour brightfield image; it looks like fluorescence, "
            "a label mask or a greyscale copy. Use the H&E scan."
        )


def _find_unscanned(channels: ColourChannels, mpp: float) -> Mask:
    """Find wide areas of pure black, with the border that compression darkens beside them."""
    radius = _MIN_UNSCANNED_RADIUS_UM / mpp
    return dilate_mask(erode_mask(channels.brightest <= MAX_BLACK, radius), radius + 2)


def _find_pale_tissue(channels: ColourChannels, textured: Mask, mpp: float) -> Mask:
    """Find wide, textured areas with a trace of the stain's hue."""
    hue_strength = subtract_clipped(np.minimum(channels.red, channels.blue), channels.green)
    # Beside dense tissue, such an area is a lumen.
    near_dense = dilate_mask(channels.darkest <= MAX_INK_VALUE, _MIN_PALE_DISTANCE_UM / mpp)
    pale = (cv2.blur(hue_strength, (3, 3)) >= 2) & ~near_dense
    return open_mask(pale & dilate_mask(textured, 2), _MIN_PALE_RADIUS_PIXELS)


def _build_tissue_mask(stained: Mask, pen_coloured: Mask, mpp: float) -> Mask:
    """Join stained pixels into fragments with their lumens, and with the dye on their margins."""
    closed = close_mask(stained & ~pen_coloured, _MAX_CRACK_RADIUS_UM / mpp)
    fragments = remove_small_objects(closed, _MIN_FRAGMENT_AREA_UM2 / mpp**2)
    if not fragments.any():
        return fragments
    fragments |= pen_coloured & dilate_mask(fragments, _MAX_DYE_DISTANCE_UM / mpp)
    return ~remove_small_objects(~fragments, _MAX_LUMEN_AREA_UM2 / mpp**2)

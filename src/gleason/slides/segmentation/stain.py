"""Testing whether a slide is stained with haematoxylin and eosin (H&E).

The mean colour cannot tell: a purple counterstain with a red chromogen has H&E's colours. In H&E,
however, nuclei are bluer than the tissue around them. A counterstain alone has one hue at every
density, and a brown or red chromogen makes the dense pixels redder.
"""

import cv2
import numpy as np

from gleason.arrays import Float64Array, Mask, Pixels
from gleason.errors import SlideError
from gleason.slides.recovery import read_with_recovery
from gleason.slides.segmentation.blur import Focus, measure_focus
from gleason.slides.segmentation.colour import compute_optical_density, sample_pixels
from gleason.slides.segmentation.glass import Glass
from gleason.slides.slide import Slide

_PATCH_UM = 128
_MAX_PATCH_COUNT = 16
_MAX_TESTED_MPP = 16
_MIN_HE_PATCH_FRACTION = 0.25
# Hue is the red channel's fraction of the optical density: about 0.1 for eosin and 0.4 for
# haematoxylin.
_MIN_NUCLEAR_HUE_SHIFT = 0.012
_MAX_CYTOPLASM_HUE = 0.37
_MAX_EOSIN_HUE = 0.28
# The density of blue over that of green is about 1.4 for DAB, and at most 1.1 for orange eosin.
_MAX_EOSIN_BLUE_RATIO = 1.2
_MAX_NUCLEAR_BLUE_RATIO = 0.78
_MAX_PALE_DENSITY = 0.11


def check_he_stain(slide: Slide, tissue: Mask, downsample: float, glass: Glass) -> None:
    """Check the stain on up to 16 patches that are spread over the tissue.

    A scan coarser than 16 um per pixel shows too little to be checked.

    Args:
        slide: Open slide.
        tissue: Mask of the tissue on the overview.
        downsample: Level-0 pixels per mask pixel.
        glass: The slide's glass.

    Raises:
        SlideError: If fewer than a quarter of the readable patches show both stains.
    """
    if slide.mpp > _MAX_TESTED_MPP:
        return
    side = _PATCH_UM / slide.mpp
    corners = _select_patch_corners(tissue, side / downsample) * downsample
    patch_count, he_count = len(corners), 0
    for x, y in corners.tolist():
        pixels, damaged = read_with_recovery(slide, x, y, side / _PATCH_UM, (_PATCH_UM,) * 2)
        if damaged.any():
            patch_count -= 1
        else:
            # A few patches may be stroma without a nucleus, so their hue alone must suffice.
            is_small = len(corners) * _MIN_HE_PATCH_FRACTION < 1
            he_count += _is_he_patch(glass.balance_white(pixels), accept_eosin=is_small)
        if he_count >= _MIN_HE_PATCH_FRACTION * patch_count:
            return
    if patch_count:
        raise SlideError(
            f"{slide.name}: the stain is not H&E: {he_count} of {patch_count} sampled patches show "
            "both haematoxylin and eosin. Immunostains and special stains are not graded; use the "
            "H&E section."
        )


def find_stain_warnings(balanced: Pixels, tissue: Mask) -> tuple[str, ...]:
    """Warn of a stain that is too pale to rely on.

    Args:
        balanced: RGB overview whose glass is white.
        tissue: Mask of the tissue.

    Returns:
        A warning if the median optical density of green is under 0.11; otherwise none.
    """
    green = sample_pixels(balanced, tissue)[:, 1]
    if not len(green):
        return ()
    density = float(np.median(compute_optical_density(green)))
    if density >= _MAX_PALE_DENSITY:
        return ()
    return (f"the stain is very pale (optical density {density:.2f}), so tissue may be missed",)


def _select_patch_corners(tissue: Mask, patch_size: float) -> Float64Array:
    """Return (N, 2) x and y, in mask pixels, of a seeded sample of the fullest grid cells."""
    size = [max(1, round(length / patch_size)) for length in tissue.shape[::-1]]
    coverage = cv2.resize(tissue * np.uint8(255), size, interpolation=cv2.INTER_AREA)
    cells = np.argwhere(coverage > coverage.max() // 2)[:, ::-1]
    sample = np.random.default_rng(0).permutation(cells)[:_MAX_PATCH_COUNT]
    return np.asarray(sample * np.divide(tissue.shape[::-1], size))


def _is_he_patch(balanced: Pixels, *, accept_eosin: bool) -> bool:
    if _shows_both_stains(balanced, accept_eosin=accept_eosin):
        return True
    # The overview may show too little glass to reveal its colour, which a lumen then gives.
    pixels = balanced.reshape(-1, 3)
    brightest = pixels[pixels[:, 1] >= np.percentile(pixels[:, 1], 99)].mean(axis=0)
    return _shows_both_stains(Glass(np.maximum(brightest, 1)).balance_white(balanced))


def _shows_both_stains(balanced: Pixels, *, accept_eosin: bool = False) -> bool:
    # At 4 um/px, JPEG's subsampled colour no longer shifts the hue of nuclei.
    size = (_PATCH_UM // 4,) * 2
    density = np.reshape(
        cv2.resize(compute_optical_density(balanced), size, interpolation=cv2.INTER_AREA), (-1, 3)
    )
    total = density.sum(axis=1)
    density = density[total > 0.4 * np.percentile(total, 90)]
    if not len(density):
        return False
    median, upper = np.percentile(density[:, 0], [50, 85])
    cytoplasm, nuclei = (
        density[selected].sum(axis=0) / density[selected].sum()
        for selected in (density[:, 0] <= median, density[:, 0] >= upper)
    )
    has_brown_nuclei = nuclei[2] > max(_MAX_NUCLEAR_BLUE_RATIO * nuclei[1], cytoplasm[2])
    has_brown_cytoplasm = cytoplasm[2] > _MAX_EOSIN_BLUE_RATIO * cytoplasm[1]
    if has_brown_nuclei or has_brown_cytoplasm or cytoplasm[0] > _MAX_CYTOPLASM_HUE:
        return False
    if nuclei[0] - cytoplasm[0] >= _MIN_NUCLEAR_HUE_SHIFT:
        return True
    # Blur mixes nuclei with their surroundings.
    return bool(cytoplasm[0] <= _MAX_EOSIN_HUE) and (
        accept_eosin or measure_focus(balanced, _PATCH_UM).focus is Focus.BLURRED
    )

"""Sorting a TIFF's images into scenes, pyramid levels, focal planes, labels and overviews.

Metadata decides where it is conclusive, so an ordinary pyramid is opened without decoding a
pixel. Otherwise a sample of the pixels decides.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

from gleason.slides.readers.base import LEVEL_TOLERANCE
from gleason.slides.readers.content import (
    compute_similarity,
    find_textured_windows,
    measure_sharpness,
    measure_stained_fraction,
    select_sharpest,
)
from gleason.slides.readers.tiff_image import TiffImage, TiffPyramid
from gleason.slides.readers.tiff_series import TiffSeries, read_tag_mpp
from gleason.slides.resolution import is_plausible_mpp

_MIN_SIMILARITY = 0.75
_MAX_COMPARED_SCENES = 16
_MIN_IN_FOCUS_SHARPNESS_RATIO = 0.9
_MAX_PADDING = 1024
_MIN_PADDING_MULTIPLE = 128
_LEVEL_STEPS = (2, 3, 4, 8, 16)
_TAG_TOLERANCE = 0.01
# Photographs of the label and of the whole glass slide are smaller than this.
_MAX_PHOTOGRAPH_PIXELS = 4096**2
_MAX_MACRO_SIDE = 2048
_MAX_MACRO_STAINED_FRACTION = 0.15
_MIN_STAINED_FRACTION = 0.001
_MIN_OVERVIEW_MPP = 1.2
_MIN_OVERVIEW_MPP_RATIO = 1.5
_MAX_SCENE_MPP_RATIO = 3.0
_MIN_UNSCALED_SCENE_AREA_RATIO = 0.25


def build_scene_pyramids(all_series: Sequence[TiffSeries]) -> tuple[list[TiffPyramid], list[str]]:
    """Build the pyramid of each scene.

    Args:
        all_series: The file's images, from `list_series`.

    Returns:
        At least one pyramid, in file order, and a warning for each image that was not read
        although it may show tissue.

    Raises:
        UnsupportedSlideError: The main image is not RGB, or the file is truncated.
    """
    all_series, warnings = _select_colour_series(all_series)
    scenes: list[tuple[TiffSeries, TiffPyramid]] = []
    for series in sorted(all_series, key=lambda series: (series.is_reduced, -series.area)):
        for plane in series.planes:
            for image in plane:
                image.check_layout()
        pyramid = _build_pyramid(series)
        # A level follows its own scene in the file, so the nearest preceding scene comes first.
        scenes.sort(key=lambda scene: scene[0].file_position, reverse=True)
        scenes.sort(key=lambda scene: scene[0].file_position > series.file_position)
        is_merged = any(
            _merge_series(scene, series, pyramid) for _, scene in scenes[:_MAX_COMPARED_SCENES]
        )
        if not is_merged and not (scenes and series.is_reduced and _is_smaller(series, scenes)):
            scenes.append((series, pyramid))
    scenes.sort(key=lambda scene: scene[0].file_position)
    pyramids = [pyramid for _, pyramid in scenes]
    for pyramid in pyramids:
        pyramid.share_bit_depth()
    if len(pyramids) > 1:
        pyramids = _remove_defocused_copies(_remove_photographs(pyramids, warnings))
    return pyramids, warnings


def find_unambiguous_downsample(full: TiffImage, reduced: TiffImage) -> float | None:
    """Return the downsample of a pyramid level if its size and tags rule out padding, else None."""
    exact, tagged = _find_exact_downsample(full, reduced), _find_tag_downsample(full, reduced)
    may_be_padded = all(side % _MIN_PADDING_MULTIPLE == 0 for side in reduced.size)
    return exact if exact == tagged or not (tagged or may_be_padded) else None


def _find_exact_downsample(full: TiffImage, reduced: TiffImage) -> float | None:
    """Return the integer factor between two images, if their sizes differ from it by rounding."""
    factor = max(1, round(max(full.size) / max(reduced.size)))
    is_exact = all(
        abs(full_side / factor - side) < 1
        for full_side, side in zip(full.size, reduced.size, strict=True)
    )
    return float(factor) if is_exact else None


def _find_tag_downsample(full: TiffImage, reduced: TiffImage) -> float | None:
    """Return the ratio of the resolution tags, unless they are absent or merely copied."""
    full_mpp, reduced_mpp = read_tag_mpp(full), read_tag_mpp(reduced)
    if not full_mpp or not reduced_mpp or reduced_mpp[0] < full_mpp[0] * LEVEL_TOLERANCE:
        return None
    ratio = reduced_mpp[0] / full_mpp[0]
    return (
        float(round(ratio)) if math.isclose(ratio, round(ratio), rel_tol=_TAG_TOLERANCE) else ratio
    )


def _select_colour_series(all_series: Sequence[TiffSeries]) -> tuple[list[TiffSeries], list[str]]:
    """Drop masks and fluorescence beside an RGB image, but never in favour of a photograph."""
    largest = max(all_series, key=lambda series: (series.area, series.image.channel_count == 3))
    colour = [s for s in all_series if s.image.is_decodable and s.image.channel_count >= 3]
    if largest not in colour and all(s.area <= _MAX_PHOTOGRAPH_PIXELS for s in colour):
        largest.image.check_sample_format()
        return [series for series in all_series if series.image.is_decodable], []
    warnings = [
        _describe_skipped_image(series.image.size, "it is not RGB")
        for series in all_series
        if series not in colour and series.area > _MAX_PHOTOGRAPH_PIXELS and not series.is_reduced
    ]
    return colour, warnings


def _is_smaller(series: TiffSeries, scenes: Sequence[tuple[TiffSeries, TiffPyramid]]) -> bool:
    return any(series.area <= scene.area for scene, _ in scenes)


def _build_pyramid(series: TiffSeries) -> TiffPyramid:
    """Return the pyramid of the sharpest focal plane."""
    pyramids = []
    for full, *reduced_images in series.planes:
        pyramid = TiffPyramid(full)
        pyramid.mpp, pyramid.objective_power = series.mpp, series.objective_power
        for image in reduced_images:
            downsample = _find_downsample(pyramid, image, is_declared=True)
            if downsample and downsample > 1:
                pyramid.set_level(downsample, image)
        pyramids.append(pyramid)
    return pyramids[select_sharpest(pyramids)]


def _merge_series(scene: TiffPyramid, series: TiffSeries, pyramid: TiffPyramid) -> bool:
    """Add `pyramid` to `scene` if it is a reduced copy or another focal plane of it."""
    image = pyramid.images[0]
    if series.is_ome_image and image.size == scene.size:
        return False
    downsample = _find_downsample(scene, image, is_declared=series.is_reduced)
    if downsample is None:
        return False
    existing = {level.downsample: index for index, level in enumerate(scene.levels)}
    if downsample not in existing or select_sharpest([scene.images[existing[downsample]], image]):
        for level, level_image in zip(pyramid.levels, pyramid.images, strict=True):
            scene.set_level(downsample * level.downsample, level_image)
    return True


def _find_downsample(pyramid: TiffPyramid, image: TiffImage, *, is_declared: bool) -> float | None:
    """Return the downsample at which `image` shows `pyramid`, or None if it shows something else.

    The ratio of the sizes is not enough: some writers pad each level to a multiple of the tile.
    """
    full = pyramid.images[0]
    exact, tagged = _find_exact_downsample(full, image), _find_tag_downsample(full, image)
    is_new_level = exact is not None and exact > pyramid.levels[-1].downsample
    if is_declared and is_new_level and find_unambiguous_downsample(full, image):
        return exact
    if is_new_level and exact == tagged and not image.keyframe.parent.is_ome:
        return exact
    candidates = _list_candidate_downsamples(pyramid, image, exact, tagged)
    if not candidates:
        return None
    windows = image.textured_windows
    if not windows:
        return exact if is_new_level else None
    similarities = [compute_similarity(windows, pyramid, candidate) for candidate in candidates]
    if max(similarities) >= _MIN_SIMILARITY:
        return candidates[similarities.index(max(similarities))]
    return None


def _list_candidate_downsamples(
    pyramid: TiffPyramid, image: TiffImage, exact: float | None, tagged: float | None
) -> list[float]:
    """List the downsamples for which the size of `image` differs from level 0's by padding."""
    (width, height), coarsest = pyramid.size, pyramid.levels[-1].downsample
    ratio = max(pyramid.size) / max(image.size)
    is_proportional = math.dist((width / ratio, height / ratio), image.size) < 2
    candidates = [
        exact,
        tagged,
        *(coarsest * step for step in _LEVEL_STEPS),
        *(level.downsample for level in pyramid.levels[1:]),
        ratio if is_proportional and not exact and ratio > LEVEL_TOLERANCE else None,
    ]
    return [
        candidate
        for candidate in dict.fromkeys(candidates)
        if candidate
        and all(
            -1 - _MAX_PADDING / candidate < side - full_side / candidate < _MAX_PADDING
            for side, full_side in zip(image.size, pyramid.size, strict=True)
        )
    ]


def _remove_photographs(pyramids: Sequence[TiffPyramid], warnings: list[str]) -> list[TiffPyramid]:
    """Remove unnamed labels and overviews, appending to `warnings` where tissue may be lost."""
    areas = {pyramid: math.prod(pyramid.size) for pyramid in pyramids}
    mpps = {p: p.mpp[0] for p in pyramids if p.mpp and is_plausible_mpp(p.mpp[0])}
    scenes = []
    for pyramid in pyramids:
        if pyramid in mpps:
            mpp, ratio = mpps[pyramid], mpps[pyramid] / min(mpps.values())
            if mpp > _MIN_OVERVIEW_MPP and ratio > _MIN_OVERVIEW_MPP_RATIO:
                continue
            if ratio > _MAX_SCENE_MPP_RATIO:
                reason = f"it is {ratio:.2g} times coarser than the other scenes"
                warnings.append(_describe_skipped_image(pyramid.size, reason))
                continue
        elif areas[pyramid] <= _MAX_PHOTOGRAPH_PIXELS and (
            mpps or areas[pyramid] < _MIN_UNSCALED_SCENE_AREA_RATIO * max(areas.values())
        ):
            if _may_be_scene(pyramid):
                reason = "it has no scale and may be a label or an overview"
                warnings.append(_describe_skipped_image(pyramid.size, reason))
            continue
        elif mpps:
            pyramid.mpp = None
        scenes.append(pyramid)
    if len(scenes) == 1:
        return scenes
    stained = [p for p in scenes if areas[p] > _MAX_PHOTOGRAPH_PIXELS or _has_stain(p)]
    return stained or [max(scenes, key=areas.__getitem__)]


def _remove_defocused_copies(pyramids: Sequence[TiffPyramid]) -> list[TiffPyramid]:
    """Of consecutive scenes that show the same area, keep the sharpest if they differ in focus."""
    stacks = [[pyramids[0]]]
    for previous, pyramid in pairwise(pyramids):
        windows = find_textured_windows(pyramid) if pyramid.size == previous.size else []
        if windows and compute_similarity(windows, previous, 1) >= _MIN_SIMILARITY:
            stacks[-1].append(pyramid)
        else:
            stacks.append([pyramid])
    scenes: list[TiffPyramid] = []
    for stack in stacks:
        if len(stack) > 1:
            sharpness = measure_sharpness(stack)
            if sharpness.min() < _MIN_IN_FOCUS_SHARPNESS_RATIO * sharpness.max():
                stack = [stack[int(sharpness.argmax())]]
        scenes += stack
    return scenes


def _has_stain(pyramid: TiffPyramid) -> bool:
    return measure_stained_fraction(pyramid) >= _MIN_STAINED_FRACTION


def _may_be_scene(pyramid: TiffPyramid) -> bool:
    """Distinguish a scene from a macro photograph, which is small and shows mostly glass."""
    if max(pyramid.size) > _MAX_MACRO_SIDE:
        return _has_stain(pyramid)
    return measure_stained_fraction(pyramid) > _MAX_MACRO_STAINED_FRACTION


def _describe_skipped_image(size: tuple[int, int], reason: str) -> str:
    return f"a {size[0]} by {size[1]} image in the file was not read because {reason}"

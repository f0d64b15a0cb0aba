"""Listing the images of a TIFF with their metadata, before any is classified."""

import logging
import math
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gleason.slides.readers.base import LayoutError, UnsupportedSlideError
from gleason.slides.readers.ome import OmeImage, add_tiff_data, parse_ome_images
from gleason.slides.readers.tiff_image import SegmentCache, TiffImage
from gleason.slides.resolution import parse_length_unit, parse_number

_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "um"}
# tifffile's series of these kinds are inferred from page shapes, not declared by the file.
_INFERRED_KINDS = ("generic", "uniform", "shaped")
_ASSOCIATED_WORDS = "label|macro|overview|thumbnail|thumb|preview|barcode"
_MAX_IMAGES = 1000

# tifffile's log messages about a damaged file can quote tags that identify a patient.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass(frozen=True, kw_only=True)
class TiffSeries:
    """An image that may be a scene, a pyramid level, a focal plane, a label or an overview.

    Attributes:
        planes: For each declared focal plane, the image and then its declared reduced versions.
        name: Its name, which may identify a patient and must not reach any output.
        mpp: Microns per pixel in x and y.
        objective_power: Nominal magnification.
        is_ome_image: Whether OME-XML declares it as an image of its own.
    """

    planes: Sequence[Sequence[TiffImage]]
    name: str = ""
    mpp: tuple[float, float] | None = None
    objective_power: float | None = None
    is_ome_image: bool = False

    @property
    def image(self) -> TiffImage:
        return self.planes[0][0]

    @property
    def area(self) -> int:
        return math.prod(self.image.size)

    @property
    def file_position(self) -> tuple[int, ...]:
        return tuple(self.image.pages[0].treeindex)

    @property
    def is_reduced(self) -> bool:
        """Whether the file marks it as a reduced version of another image."""
        return bool(self.image.keyframe.is_reduced or self.image.keyframe.is_subifd)


def open_tiff_file(path: Path) -> tifffile.TiffFile:
    """Open `path`, correcting metadata that would make tifffile misread its pages."""
    file = tifffile.TiffFile(path)
    options: dict[str, Any] = {}
    try:
        if xml := add_tiff_data(file.ome_metadata or "", file.pages.first.samplesperpixel):
            options["omexml"] = xml
        # Bio-Formats writes an ImageJ description even for pages that are not one hyperstack.
        if file.is_imagej and not file.is_ome and len({page.shape for page in file.pages}) > 1:
            options["is_imagej"] = False
    except BaseException:
        file.close()
        raise
    if not options:
        return file
    file.close()
    return tifffile.TiffFile(path, **options)


def list_series(
    file: tifffile.TiffFile, cache: SegmentCache, *, is_mask: bool = False
) -> list[TiffSeries]:
    """List the file's images in file order, without those named as a label or an overview.

    Args:
        file: An open TIFF.
        cache: The cache that the images will share.
        is_mask: Whether the file is a label mask, whose image may itself be named "label".

    Returns:
        At least one series.

    Raises:
        UnsupportedSlideError: A declared image is missing, or there are too many or none.
    """
    _check_page_chain(file)
    unmatched = parse_ome_images(file.ome_metadata or "")
    missing: list[OmeImage] = []
    found: list[TiffSeries] = []
    for series in file.series[: 1 if file.is_svs else None]:
        size = series.keyframe.imagewidth, series.keyframe.imagelength
        matches = [
            image
            for image in unmatched
            if image.size == size and (series.kind != "ome" or image.name in ("", series.name))
        ]
        if matches and series.kind == "ome":
            index = unmatched.index(matches[0])
            missing, unmatched = missing + unmatched[:index], unmatched[index + 1 :]
        found += _split_series(file, series, matches[0] if matches else None, cache)
    if file.series[0].kind == "ome":
        for image in missing + unmatched:
            if image.is_local and not _is_associated_name(image.name):
                raise LayoutError(
                    f"the OME-XML declares a {image.size[0]} by {image.size[1]} image that the "
                    "file does not hold. Copy or convert the file again."
                )
        found += _list_unreferenced_levels(file, cache)
    if len(found) > _MAX_IMAGES:
        raise LayoutError(
            f"the file holds {len(found):,} images, and the limit is {_MAX_IMAGES:,}. "
            "Export the scenes to separate files."
        )
    if is_mask:
        return found
    found = [series for series in found if not _is_associated_name(series.name)]
    if not found:
        raise UnsupportedSlideError(
            "the file holds only label or overview images. Export the scanned image."
        )
    unnamed = [series for series in found if not _has_associated_word(series.name)]
    if any(not series.is_reduced for series in unnamed):
        found = unnamed
    return sorted(found, key=lambda series: series.file_position)


def read_tag_mpp(image: TiffImage) -> tuple[float, float] | None:
    """Return the mpp in x and y from the image's resolution tags and ImageJ's unit."""
    page = image.keyframe
    metadata = page.parent.imagej_metadata or {}
    unit_x = str(metadata.get("unit", _RESOLUTION_UNITS.get(page.resolutionunit, "")))
    microns_x = parse_length_unit(unit_x)
    microns_y = parse_length_unit(str(metadata.get("yunit", unit_x)))
    if not microns_x or not microns_y or "XResolution" not in page.tags or not all(page.resolution):
        return None
    return microns_x / page.resolution[0], microns_y / page.resolution[1]


def _check_page_chain(file: tifffile.TiffFile) -> None:
    """Reject a file that ends before its last page: tifffile would omit the missing scenes."""
    if (position := file.pages.next_page_offset) is None:
        return
    file.filehandle.seek(position)
    data = file.filehandle.read(file.tiff.offsetsize)
    is_complete = len(data) == file.tiff.offsetsize
    if not is_complete or struct.unpack(file.tiff.offsetformat, data)[0] >= file.filehandle.size:
        raise LayoutError("the file is truncated. Copy it again.")


def _split_series(
    file: tifffile.TiffFile,
    series: tifffile.TiffPageSeries,
    ome_image: OmeImage | None,
    cache: SegmentCache,
) -> Iterator[TiffSeries]:
    """Keep together only what the file declares to be planes and levels of one image."""
    rgb_channels = ome_image.rgb_channels if ome_image else (0, 1, 2)
    levels = [_list_stacks(file, level, rgb_channels, cache) for level in series.levels]
    pyramids = [[stacks] for stacks in levels] if series.kind in _INFERRED_KINDS else [levels]
    for index, pyramid in enumerate(pyramids):
        for stacks in zip(*(level for level in pyramid if level), strict=False):
            planes = list(zip(*stacks, strict=False))
            image = planes[0][0]
            # Only the first line of a description: the rest can be arbitrary metadata.
            description = image.keyframe.description.partition("\n")[0][:40]
            page_name = str(image.keyframe.tags.valueof("PageName", ""))
            name = series.name or page_name or description * _is_associated_name(description)
            result = _add_aperio_metadata(
                TiffSeries(planes=planes, name=name, mpp=read_tag_mpp(image))
            )
            if ome_image and index == 0:
                result = replace(
                    result,
                    name=ome_image.name,
                    mpp=ome_image.mpp or result.mpp,
                    objective_power=ome_image.objective_power,
                    is_ome_image=series.kind == "ome" and len(levels[0]) == 1,
                )
            yield result


def _list_stacks(
    file: tifffile.TiffFile,
    level: tifffile.TiffPageSeries,
    rgb_channels: Sequence[int],
    cache: SegmentCache,
) -> list[list[TiffImage]]:
    """Return the focal planes at each index of the axes that are neither depth nor channel."""
    keyframe = level.keyframe
    axes = level.axes[: level.ndim - keyframe.ndim]
    indices = np.arange(math.prod(level.shape[: len(axes)])).reshape(level.shape[: len(axes)])
    channel_axis = ""
    if keyframe.samplesperpixel == 1:
        # Three grey pages on an unnamed axis are R, G and B.
        is_rgb = indices.shape == (3,) and axes != "Z"
        channel_axis = axes if is_rgb else "C"
    for axis in ("Z", channel_axis):
        if axis and axis in axes:
            indices = np.moveaxis(indices, axes.index(axis), -1)
            axes = axes.replace(axis, "", 1) + "-"
        else:
            indices, axes = indices[..., None], axes + "-"
    stacks = []
    for stack in indices.reshape(-1, *indices.shape[-2:]).tolist():
        planes = []
        for channels in stack:
            order = rgb_channels if len(channels) == 3 else range(len(channels))
            pages = [level[channels[i]] if channels[i] < len(level) else None for i in order]
            # In a multi-file OME-TIFF, each file is a slide with the planes that it holds.
            if any(page is not None and page.parent is file for page in pages):
                if any(page is None for page in pages):
                    raise LayoutError("a colour channel is missing. Copy or convert it again.")
                planes += [TiffImage(pages, cache, index) for index in range(keyframe.imagedepth)]
        if planes:
            stacks.append(planes)
    return stacks


def _list_unreferenced_levels(file: tifffile.TiffFile, cache: SegmentCache) -> Iterator[TiffSeries]:
    """Yield the pyramid levels that follow an OME image as pages, which OME-XML cannot declare."""
    referenced = {
        page.offset for series in file.series for page in series if page and page.parent is file
    }
    frames: list[Any] = [frame for frame in file.pages if frame.offset not in referenced]
    for frame in frames:
        image = TiffImage([frame.aspage()], cache)
        if image.keyframe.is_reduced:
            yield TiffSeries(planes=[[image]], mpp=read_tag_mpp(image))


def _add_aperio_metadata(series: TiffSeries) -> TiffSeries:
    """Take `MPP` and `AppMag` from an Aperio description, which converters often copy."""
    keyframe = series.image.keyframe
    if not keyframe.is_svs:
        return series
    fields = dict(re.findall(r"\|\s*(MPP|AppMag)\s*=\s*([^|]*)", keyframe.description))
    mpp = parse_number(fields.get("MPP", "").replace(",", "."))
    return replace(
        series,
        mpp=(mpp, mpp) if mpp else series.mpp,
        objective_power=parse_number(fields.get("AppMag")),
    )


def _normalise_name(name: str) -> str:
    """Return the lower-case words of `name`, without the file name that converters prefix."""
    name = re.sub(r"^.*\.[A-Za-z]\w{1,6}(?=$|[\s#\[(-])", "", name)
    return " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _is_associated_name(name: str) -> bool:
    pattern = rf"(slide )?({_ASSOCIATED_WORDS})( ?image)?"
    return bool(re.fullmatch(pattern, _normalise_name(name)))


def _has_associated_word(name: str) -> bool:
    return bool(re.search(rf"\b({_ASSOCIATED_WORDS})\b", _normalise_name(name)))

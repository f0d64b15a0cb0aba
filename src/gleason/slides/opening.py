"""Selecting the reader for a slide."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import openslide

from gleason.errors import SlideError
from gleason.ids import CONVERTERS
from gleason.slides.annotations.paths import assign_scene_files
from gleason.slides.discovery import SlideSource
from gleason.slides.readers.base import ColourSpaceError, LayoutError, Reader, UnsupportedSlideError
from gleason.slides.readers.plain import PLAIN_SUFFIXES, PlainReader
from gleason.slides.readers.vendor import OpenSlideReader
from gleason.slides.resolution import check_objective_power, resolve_mpp
from gleason.slides.slide import Slide

MAX_PIXELS = 200_000_000_000
MAX_SIDE = 2_000_000

_UNREADABLE_MESSAGE = (
    "cannot be read: the file is damaged, incomplete or an unsupported variant. "
    "Copy it again, or convert it to OME-TIFF with bioformats2raw and raw2ometiff."
)
_UNREADABLE_CZI_MESSAGE = (
    "cannot be read: the file is damaged, or uses JPEG XR, which is not supported. "
    "Convert it to OME-TIFF with bioformats2raw and raw2ometiff."
)


def open_slide(source: SlideSource) -> Slide:
    """Open a slide. Use the result in a `with` block.

    Args:
        source: The slide's files, with the user's mpp and region.

    Returns:
        The open slide.

    Raises:
        SlideError: The file is unreadable, unsupported or too large, or its mpp is unknown.
    """
    name = source.path.name
    with translate_reader_errors(source.path):
        reader = _select_reader(source.path, source.files or [source.path])
    try:
        _check_size(name, *reader.size)
        mpp = resolve_mpp(name, reader.mpp, source.mpp)
        warnings = check_objective_power(mpp, reader.objective_power) if source.mpp is None else []
        if source.region and len(reader.scenes) > 1:
            region_files = assign_scene_files(source.region, len(reader.scenes))
            warnings += [
                f"scene {index + 1} has no file under --regions and was read whole"
                for index in range(len(reader.scenes))
                if index not in region_files
            ]
        return Slide(name, reader, mpp, warnings=warnings)
    except BaseException:
        reader.close()
        raise


@contextmanager
def translate_reader_errors(path: Path) -> Iterator[None]:
    """Check that `path` is a readable file, and convert any error in the block to a SlideError.

    Libraries' messages can quote properties that identify a patient, so none is passed on.

    Raises:
        SlideError: The file is missing or empty, or the block raised.
    """
    if not path.is_file() or not os.access(path, os.R_OK):
        raise SlideError(f"{path.name}: cannot be opened. Check that it exists and is readable.")
    if not path.stat().st_size:
        raise SlideError(f"{path.name}: the file is empty. Copy it again.")
    try:
        yield
    except UnsupportedSlideError as error:
        raise SlideError(f"{path.name}: {error}") from error
    except Exception as error:  # Each library has its own exception types.
        message = _UNREADABLE_CZI_MESSAGE if path.suffix.lower() == ".czi" else _UNREADABLE_MESSAGE
        raise SlideError(f"{path.name}: {message}") from error


def _check_size(name: str, width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise SlideError(
            f"{name}: the image is {width:,} by {height:,} pixels, and the limits are {MAX_SIDE:,} "
            f"per side and {MAX_PIXELS:,} in total. Export a part of it."
        )


def _select_reader(path: Path, files: Sequence[Path]) -> Reader:
    suffix = path.suffix.lower()
    if suffix in CONVERTERS:
        raise UnsupportedSlideError(
            f"{suffix} files are not supported. Convert it to TIFF with {CONVERTERS[suffix]}."
        )
    if suffix in PLAIN_SUFFIXES:
        return PlainReader(path)
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor == "dicom" or suffix == ".dcm":
        return _open_dicom(path, files)
    if vendor == "aperio":
        return _open_aperio(path)
    # Only OpenSlide stitches the other vendors' TIFFs: tifffile would give a wrong image.
    if vendor in (None, "generic-tiff") and suffix != ".bif":
        from gleason.slides.readers.tiff import TiffReader

        try:
            return TiffReader(path)
        except ColourSpaceError:
            if vendor is None:
                raise
    return OpenSlideReader(path)


def _open_dicom(path: Path, files: Sequence[Path]) -> Reader:
    from gleason.slides.readers.dicom import DicomReader, is_misread_by_openslide

    if is_misread_by_openslide(files):
        return DicomReader(files)
    try:
        return OpenSlideReader(path)
    except openslide.OpenSlideError:
        return DicomReader(files)


def _open_aperio(path: Path) -> Reader:
    """Decode JPEG tiles directly, which is faster than OpenSlide and never interpolates.

    OpenSlide reads Aperio's JPEG 2000 colour spaces, and fills missing tiles from finer levels.
    """
    from gleason.slides.readers.tiff import TiffReader

    try:
        fallback = OpenSlideReader(path)
    except openslide.OpenSlideError:
        return TiffReader(path)
    try:
        direct = TiffReader(path)
    except LayoutError:
        fallback.close()
        raise
    except Exception:  # noqa: BLE001  OpenSlide opened it, and reports damage when it is read.
        return fallback
    if direct.is_dense_jpeg:
        fallback.close()
        return direct
    if direct.is_focal_stack:
        fallback.warnings = ("only the first plane of this focal stack was read",)
    direct.close()
    return fallback

"""The headers of a DICOM slide, and the position of its images on the graded canvas."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import highdicom
from pydicom import Dataset
from pydicom.filereader import read_partial
from pydicom.tag import Tag
from pydicom.uid import VLWholeSlideMicroscopyImageStorage
from pydicom.valuerep import DA, TM

from gleason.errors import SlideError
from gleason.slides.discovery import SlideSource
from gleason.slides.opening import open_slide
from gleason.slides.scene import Scene

# This sequence grows with the number of frames, and only the pixel data follows it.
_FIRST_SKIPPED_TAG = Tag("PerFrameFunctionalGroupsSequence")
_REQUIRED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
# Attributes that must be present but may be empty, each with the parser that highdicom applies.
_OPTIONAL_VALUES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("PatientID", "PatientName", "AccessionNumber", "StudyID"), str),
    "PatientBirthDate": DA,
    "PatientSex": highdicom.PatientSexValues,
    "StudyDate": DA,
    "StudyTime": TM,
}
_ORIGIN_KEYWORDS = ("XOffsetInSlideCoordinateSystem", "YOffsetInSlideCoordinateSystem")
_DEFAULT_ORIENTATION = (0, -1, 0, -1, 0, 0)


@dataclass(frozen=True, kw_only=True)
class SourceImage:
    """The full-resolution image of one scene.

    Attributes:
        headers: Its instances; several for a concatenation or for separate focal planes.
        scene: Its position on the canvas to which the maps refer.
        pixel_spacing: The distance between rows and between columns, in mm.
    """

    headers: Sequence[Dataset]
    scene: Scene
    pixel_spacing: tuple[float, float]


def read_volume_headers(source: SlideSource, notes: list[str]) -> list[Dataset]:
    """Read the headers of a slide's pyramid levels, largest first.

    Args:
        source: A DICOM slide.
        notes: Receives a clause for each invalid value that is left empty.

    Raises:
        SlideError: No file is a whole-slide image of type VOLUME, or a required UID is missing.
    """
    headers = [header for path in source.files if (header := _read_volume_header(path))]
    if not headers:
        raise SlideError(
            "no file of the series is a readable whole-slide image of type VOLUME. "
            "Copy all of its files, and grade it again."
        )
    for header in headers:
        _require_attributes([keyword for keyword in _REQUIRED_UIDS if not header.get(keyword)])
        _complete_identity(header, notes)
    return sorted(headers, key=lambda header: -math.prod(_get_size(header)))


def locate_images(
    source: SlideSource, headers: Sequence[Dataset], notes: list[str]
) -> list[SourceImage]:
    """Pair each scene of a slide with its full-resolution instances.

    Args:
        source: A DICOM slide.
        headers: The result of `read_volume_headers`. A missing origin or orientation is filled in.
        notes: Receives a clause for each value that is filled in.

    Raises:
        SlideError: The slide cannot be opened, or has no frame of reference or pixel spacing.
    """
    with open_slide(source) as slide:
        scenes, size = slide.scenes, slide.size
    if len(scenes) == 1:
        groups = [[header for header in headers if _get_size(header) == size]]
    else:
        groups = [
            [header for header in headers if header.SOPInstanceUID in uids]
            for uids in _list_base_level_uids(source)
        ]
    if len(groups) != len(scenes) or not all(groups):
        raise SlideError("the series' files are not those that were graded. Grade it again.")
    images = []
    for scene, group in zip(scenes, groups, strict=True):
        _require_attributes([] if group[0].get("FrameOfReferenceUID") else ["FrameOfReferenceUID"])
        _complete_geometry(group[0], notes)
        spacing = _get_pixel_spacing(group[0])
        images.append(SourceImage(headers=group, scene=scene, pixel_spacing=spacing))
    return images


def _read_volume_header(path: Path) -> Dataset | None:
    with suppress(Exception), path.open("rb") as file:  # Grading has reported a damaged file.
        header = read_partial(file, stop_when=lambda tag, *_: tag >= _FIRST_SKIPPED_TAG)
        is_slide = header.SOPClassUID == VLWholeSlideMicroscopyImageStorage
        if is_slide and header.ImageType[2] == "VOLUME" and all(_get_size(header)):
            header.decode()  # The copied text is written as UTF-8.
            return header
    return None


def _get_size(header: Dataset) -> tuple[int, int]:
    return header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows


def _get_pixel_spacing(header: Dataset) -> tuple[float, float]:
    try:
        measures = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
        row_spacing, column_spacing = map(float, measures.PixelSpacing)
    except (AttributeError, IndexError, TypeError, ValueError):
        row_spacing = column_spacing = 0.0
    is_valid = 0 < row_spacing < math.inf and 0 < column_spacing < math.inf
    _require_attributes([] if is_valid else ["PixelSpacing"])
    return row_spacing, column_spacing


def _require_attributes(missing_keywords: Sequence[str]) -> None:
    if missing_keywords:
        raise SlideError(
            f"the DICOM header has no {' or '.join(missing_keywords)}. "
            "Convert the slide again, and grade the new files."
        )


def _complete_identity(header: Dataset, notes: list[str]) -> None:
    """The notes name the attribute only, because its value may identify the patient."""
    for keyword, parse in _OPTIONAL_VALUES.items():
        try:
            if value := header.get(keyword):
                parse(value)
                continue
        except (TypeError, ValueError):
            notes.append(f"the source's {keyword} is invalid, and was left empty")
        setattr(header, keyword, None)
    if "ContainerIdentifier" in header:
        header.setdefault("IssuerOfTheContainerIdentifierSequence", [])
        header.setdefault("ContainerTypeCodeSequence", [])


def _complete_geometry(header: Dataset, notes: list[str]) -> None:
    if not header.get("TotalPixelMatrixOriginSequence"):
        header.TotalPixelMatrixOriginSequence = [Dataset()]
    origin = header.TotalPixelMatrixOriginSequence[0]
    for keyword in _ORIGIN_KEYWORDS:
        if origin.get(keyword) is None:
            setattr(origin, keyword, 0)
            notes.append("the source's TotalPixelMatrixOriginSequence is incomplete, so 0 is used")
    if not header.get("ImageOrientationSlide"):
        header.ImageOrientationSlide = list(_DEFAULT_ORIENTATION)
        notes.append(f"the source has no ImageOrientationSlide, so {_DEFAULT_ORIENTATION} is used")


def _list_base_level_uids(source: SlideSource) -> list[set[str]]:
    """List the instances of each pyramid, in the order in which `DicomReader` arranges them."""
    from wsidicom import WsiDicom

    with WsiDicom.open(list(source.files)) as series:
        return [
            {dataset.instance_uid for dataset in pyramid.base_level.datasets}
            for pyramid in series.pyramids
        ]

"""Writing the DICOM objects of one slide."""

import io
import logging
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pydicom
from pydicom import Dataset

from gleason.errors import GleasonError, SlideError
from gleason.files import write_bytes
from gleason.reports.exports.dicom.instance import encode_dataset
from gleason.reports.exports.dicom.segmentation import build_segmentation, trace_segments
from gleason.reports.exports.dicom.source import locate_images, read_volume_headers
from gleason.reports.exports.dicom.structured_report import SlideResult, build_structured_report
from gleason.results import TileMaps
from gleason.slides.annotations.paths import build_scene_path
from gleason.slides.discovery import SlideSource

logger = logging.getLogger(__name__)

REPORT_NAME = "report.dcm"
SEGMENTATION_NAME = "segmentation.dcm"
FILE_PATTERNS = (REPORT_NAME, SEGMENTATION_NAME, "segmentation.scene*.dcm")

# Two objects are equivalent if these are equal. The others hold the time of export.
_REPORT_KEYWORDS = ("StudyInstanceUID", "ContentSequence")
_SEGMENTATION_KEYWORDS = ("SOPInstanceUID", "PixelData")


class SlideObjects(NamedTuple):
    """The files of a slide, and clauses on what was assumed or omitted."""

    report: Path
    segmentations: list[Path]
    notes: list[str]


def write_slide_objects(
    directory: Path, source: SlideSource, result: SlideResult, maps: TileMaps | None
) -> SlideObjects:
    """Write a slide's SR, and a SEG for each of its scenes that has tissue.

    A file whose content would not change is kept. A changed SR names the one that it replaces.

    Args:
        directory: The directory for this slide's files.
        source: The DICOM slide that was graded.
        result: What the SR states.
        maps: The slide's maps. Without them, no SEG is written.

    Raises:
        SlideError: The slide's header lacks a required attribute, or has an invalid one.
        OutputError: A file cannot be written.
    """
    # The libraries' warnings and errors quote header values, which can identify the patient.
    try:
        with warnings.catch_warnings(action="ignore"):
            return _write_objects(directory, source, result, maps)
    except GleasonError:
        raise
    except Exception as error:
        logger.debug("Traceback of the export of %s:", source.slide_id, exc_info=True)
        raise SlideError(
            f"no objects can be derived from the DICOM header ({type(error).__name__}). "
            "Check the slide with a DICOM validator; --verbose shows the cause."
        ) from error


def _write_objects(
    directory: Path, source: SlideSource, result: SlideResult, maps: TileMaps | None
) -> SlideObjects:
    notes: list[str] = []
    headers = read_volume_headers(source, notes)
    evidence, segmentations = headers[:1], {}
    if maps:
        images = locate_images(source, headers, notes)
        if len(images) > 1 and maps.tissue_mask is None:
            raise SlideError(
                "the maps of release 0.2.0 do not record their scene. Grade the slide again."
            )
        evidence = [header for image in images for header in image.headers]
        segments = trace_segments(maps, out_of_distribution=result.grade.out_of_distribution)
        for index, image in enumerate(images):
            if dataset := build_segmentation(image, segments, result.model_name, result.identity):
                path = build_scene_path(directory / SEGMENTATION_NAME, index, len(images))
                segmentations[path] = dataset
    if not segmentations:
        cause = "the model gives no map" if result.grade.status == "ok" else "it was not graded"
        notes.append(f"there is no segmentation, because {cause}")

    report_path, referenced = directory / REPORT_NAME, list(segmentations.values())
    previous = _read_existing(report_path)
    is_revision = previous and previous.get("StudyInstanceUID") == evidence[0].StudyInstanceUID
    report = build_structured_report(
        result, evidence, referenced, previous if is_revision else None
    )
    for path, dataset in segmentations.items():
        _write_if_changed(path, dataset, _SEGMENTATION_KEYWORDS)
    _write_if_changed(report_path, report, _REPORT_KEYWORDS)
    return SlideObjects(report_path, list(segmentations), list(dict.fromkeys(notes)))


def _read_existing(path: Path) -> Dataset | None:
    """Return None if the file is absent or damaged."""
    with suppress(Exception):
        dataset = pydicom.dcmread(path)
        dataset.decode()
        if dataset.SOPInstanceUID and dataset.SeriesInstanceUID and dataset.InstanceNumber:
            return dataset
    return None


def _write_if_changed(path: Path, dataset: Dataset, keywords: tuple[str, ...]) -> None:
    content, existing = encode_dataset(dataset), _read_existing(path)
    if existing:
        decoded = pydicom.dcmread(io.BytesIO(content))
        decoded.decode()
        if all(existing.get(keyword) == decoded.get(keyword) for keyword in keywords):
            return
    write_bytes(path, content)

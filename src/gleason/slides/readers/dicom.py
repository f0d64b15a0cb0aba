"""The DICOM series that OpenSlide rejects or misreads, through wsidicom."""

import io
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import generate_fragments, parse_basic_offsets

from gleason.arrays import Pixels
from gleason.slides.readers.base import (
    LEVEL_TOLERANCE,
    Level,
    Reader,
    UnsupportedSlideError,
    flatten_alpha,
)
from gleason.slides.readers.content import select_sharpest
from gleason.slides.readers.multi_scene import MultiSceneReader
from gleason.slides.readers.ycbcr import convert_ycbcr_to_rgb, is_ycbcr
from gleason.slides.resolution import parse_number

_PIXEL_DATA_HEADER_BYTES = 12


class _Instance(NamedTuple):
    width: int
    focal_plane_count: int
    objective_power: float | None
    pixel_spacing: float
    image_uid: str
    is_mistagged_ycbcr: bool


def is_misread_by_openslide(files: Sequence[Path]) -> bool:
    """Return whether a series has several focal planes or scenes, or mistagged YCbCr frames."""
    instances = _inspect_instances(files)
    limit = LEVEL_TOLERANCE * min((instance.pixel_spacing for instance in instances), default=0)
    base_images = {instance.image_uid for instance in instances if instance.pixel_spacing < limit}
    return len(base_images) > 1 or any(
        instance.focal_plane_count > 1 or instance.is_mistagged_ycbcr for instance in instances
    )


class DicomReader(Reader):
    """Reads every pyramid of a series at its sharpest focal plane."""

    def __init__(self, files: Sequence[Path]) -> None:
        from wsidicom import WsiDicom
        from wsidicom.errors import WsiDicomNotFoundError

        instances = _inspect_instances(files)
        ycbcr_widths = {instance.width for instance in instances if instance.is_mistagged_ycbcr}
        try:
            self._series = WsiDicom.open(list(files))
        except WsiDicomNotFoundError as error:
            raise UnsupportedSlideError(
                "the DICOM series has no readable image of type VOLUME: it is damaged, or holds "
                "only a label or an overview. Copy all of its files, or convert it with a pyramid."
            ) from error
        try:
            scenes = []
            for index, pyramid in enumerate(self._series.pyramids):
                planes = [
                    _FocalPlane(self._series, index, z, ycbcr_widths)
                    for z in pyramid.base_level.focal_planes
                ]
                scenes.append(planes[select_sharpest(planes)])
            # wsidicom skips a file that it cannot parse, and would present a coarser level.
            if any(item.width > max(scene.size[0] for scene in scenes) for item in instances):
                raise UnsupportedSlideError(
                    "the series' full-resolution file is damaged. Copy or convert it again."
                )
        except BaseException:
            self.close()
            raise
        self._canvas: Reader = scenes[0] if len(scenes) == 1 else MultiSceneReader(scenes)
        self.levels, self.scenes = self._canvas.levels, self._canvas.scenes
        self.mpp = self._canvas.mpp
        if instances and len(scenes) == 1:
            self.objective_power = max(instances, key=lambda item: item.width).objective_power

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._canvas.read(level, x, y, width, height)

    def close(self) -> None:
        self._series.close()


class _FocalPlane(Reader):
    def __init__(
        self, series: Any, pyramid_index: int, z: float, ycbcr_widths: Collection[int]
    ) -> None:
        self._series, self._pyramid_index, self._z = series, pyramid_index, z
        self._ycbcr_widths = ycbcr_widths
        pyramid = series.pyramids[pyramid_index]
        self._dicom_levels = list(pyramid.levels)
        self.levels = [
            Level(level.size.width, level.size.height, pyramid.size.width / level.size.width)
            for level in self._dicom_levels
        ]
        self.mpp = pyramid.mpp.width, pyramid.mpp.height

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        dicom_level = self._dicom_levels[level]
        # Reduced levels often hold one plane only.
        z = min(dicom_level.focal_planes, key=lambda plane: abs(plane - self._z))
        pixels = flatten_alpha(
            self._series.read_region(
                (x, y), dicom_level.level, (width, height), z=z, pyramid=self._pyramid_index
            )
        )
        if self.levels[level].width not in self._ycbcr_widths:
            return pixels
        converted = convert_ycbcr_to_rgb(pixels)
        converted[pixels.min(axis=2) == 255] = 255  # wsidicom fills missing frames with RGB white.
        return converted


def _inspect_instances(files: Sequence[Path]) -> list[_Instance]:
    """Read the header and first frame of each readable file that is not a label or an overview."""
    instances = []
    for path in files:
        with suppress(Exception), path.open("rb") as file:  # The reader reports damaged files.
            header = pydicom.dcmread(file, stop_before_pixels=True)
            if header.ImageType[2] != "VOLUME":
                continue
            is_mistagged = False
            is_jpeg = header.file_meta.TransferSyntaxUID == pydicom.uid.JPEGBaseline8Bit
            if is_jpeg and header.PhotometricInterpretation == "RGB":
                with suppress(Exception):
                    file.seek(_PIXEL_DATA_HEADER_BYTES, io.SEEK_CUR)
                    parse_basic_offsets(file)
                    is_mistagged = _is_ycbcr_jpeg(next(generate_fragments(file)))
            measures = header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
            optical_path = (header.get("OpticalPathSequence") or [{}])[0]
            instances.append(
                _Instance(
                    width=header.TotalPixelMatrixColumns,
                    focal_plane_count=header.get("TotalPixelMatrixFocalPlanes", 1),
                    objective_power=parse_number(str(optical_path.get("ObjectiveLensPower"))),
                    pixel_spacing=float(measures.PixelSpacing[0]),
                    image_uid=header.get("ConcatenationUID") or header.SOPInstanceUID,
                    is_mistagged_ycbcr=is_mistagged,
                )
            )
    return instances


def _is_ycbcr_jpeg(frame: bytes) -> bool:
    """Detect YCbCr by subsampling, or by a JFIF marker and components that look like chroma."""
    image: Any = Image.open(io.BytesIO(frame), formats=["JPEG"])
    if len({component[1:3] for component in image.layer}) > 1:
        return True
    if "jfif" not in image.info and image.info.get("adobe_transform") != 1:
        return False
    image.draft("YCbCr", image.size)
    samples = np.asarray(image)
    return is_ycbcr(samples) or bool((samples[..., 1:] == 128).all())

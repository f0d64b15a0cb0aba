"""Writing single-level DICOM slides, and reading and validating exported objects."""

import os
import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import simplejpeg
from pydicom import uid
from pydicom.encaps import encapsulate

FRAME_SIDE = 256


def build_dataset(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def write_dicom(path, image, mpp, *, subsampling="422", **header):
    """Write YCbCr JPEG frames. `image` may be a stack of focal planes; `header` overrides tags."""
    planes = image if image.ndim == 4 else image[None]
    height, width = planes.shape[1:3]
    padding = [(0, 0), (0, -height % FRAME_SIDE), (0, -width % FRAME_SIDE), (0, 0)]
    frames = [
        simplejpeg.encode_jpeg(
            plane[y : y + FRAME_SIDE, x : x + FRAME_SIDE].copy(), 90, "RGB", subsampling
        )
        for plane in np.pad(planes, padding, constant_values=255)
        for y in range(0, height, FRAME_SIDE)
        for x in range(0, width, FRAME_SIDE)
    ]
    measures = build_dataset(
        PixelSpacing=[mpp / 1000] * 2, SliceThickness=0.001, SpacingBetweenSlices=0.001
    )
    slide = build_dataset(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        StudyInstanceUID="1.2.3",
        FrameOfReferenceUID="1.2.4",
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        DimensionOrganizationType="TILED_FULL",
        SharedFunctionalGroupsSequence=[build_dataset(PixelMeasuresSequence=[measures])],
        OpticalPathSequence=[build_dataset(OpticalPathIdentifier="1")],
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=len(planes),
        ImagedVolumeWidth=width * mpp / 1000,
        ImagedVolumeHeight=height * mpp / 1000,
        ImagedVolumeDepth=1,
        Rows=FRAME_SIDE,
        Columns=FRAME_SIDE,
        NumberOfFrames=len(frames),
        SamplesPerPixel=3,
        PhotometricInterpretation="YBR_FULL_422",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
        PixelData=encapsulate(frames),
    )
    slide.update(header)
    slide.file_meta = pydicom.FileMetaDataset()
    slide.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    slide.save_as(path, enforce_file_format=True)
    return path


def build_clinical_header(origin=(20, 40), orientation=(0, -1, 0, -1, 0, 0), **overrides):
    """Return the patient, specimen and position tags of a scanner, with Latin-1 text."""
    specimen = build_dataset(
        SpecimenIdentifier="S24-1-A",
        SpecimenUID="1.2.6",
        IssuerOfTheSpecimenIdentifierSequence=[],
        SpecimenPreparationSequence=[],
    )
    position = build_dataset(
        XOffsetInSlideCoordinateSystem=origin[0], YOffsetInSlideCoordinateSystem=origin[1]
    )
    return {
        "SpecificCharacterSet": "ISO_IR 100",
        "Modality": "SM",
        "PatientName": "Müller^Jürgen",
        "PatientID": "P-90210",
        "PatientBirthDate": "19500102",
        "PatientSex": "M",
        "StudyID": "S24-1",
        "StudyDate": "20240304",
        "StudyTime": "101500",
        "StudyDescription": "Prostatabiopsie, Übersicht",
        "AccessionNumber": "A-77",
        "ContainerIdentifier": "S24-1-A-1",
        "SpecimenDescriptionSequence": [specimen],
        "TotalPixelMatrixOriginSequence": [position],
        "ImageOrientationSlide": list(orientation),
    } | overrides


def list_validation_errors(path):
    """Return the errors that dciodvfy reports. Without it, skip the test outside CI."""
    if not shutil.which("dciodvfy") and not os.environ.get("CI"):
        pytest.skip("dciodvfy (dicom3tools) is not installed")
    result = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    lines = (result.stdout + result.stderr).splitlines()
    errors = [line for line in lines if line.startswith(("Error", "Abort"))]
    return errors or (lines if result.returncode else [])

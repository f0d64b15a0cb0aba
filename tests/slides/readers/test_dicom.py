import cv2
import numpy as np
import pytest

from gleason.errors import SlideError
from gleason.slides.discovery import find_slides
from gleason.slides.opening import open_slide
from tests.helpers.dicom import build_dataset, write_dicom
from tests.helpers.images import compute_mean_error, draw_stained_image, open_test_slide, read_scene

IMAGE = draw_stained_image(300, 520, cell=16)


@pytest.mark.parametrize("subsampling", ["422", "444"])
@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL_422", "YBR_FULL"])
def test_dicom_reader_gives_true_colours_for_any_header(tmp_path, subsampling, photometric):
    options = {"subsampling": subsampling, "PhotometricInterpretation": photometric}
    with open_test_slide(write_dicom(tmp_path / "a.dcm", IMAGE, 0.5, **options)) as slide:
        assert compute_mean_error(read_scene(slide), IMAGE) < 2


def test_dicom_reader_selects_sharpest_focal_plane(tmp_path):
    blurred = cv2.GaussianBlur(IMAGE, (0, 0), 5)
    path = write_dicom(tmp_path / "a.dcm", np.stack([blurred, blurred, IMAGE]), 0.5)
    with open_test_slide(path) as slide:
        assert compute_mean_error(read_scene(slide), IMAGE) < 2


def test_dicom_series_with_only_an_overview_is_rejected(tmp_path):
    image_type = ["DERIVED", "PRIMARY", "OVERVIEW", "NONE"]
    with pytest.raises(SlideError, match="VOLUME"):
        open_test_slide(write_dicom(tmp_path / "a.dcm", IMAGE, 0.5, ImageType=image_type))


def test_dicom_reader_reads_every_pyramid_of_a_series(tmp_path):
    images = IMAGE, draw_stained_image(400, 280, cell=16, seed=1)
    for index, image in enumerate(images):
        origin = build_dataset(
            XOffsetInSlideCoordinateSystem=10 * index, YOffsetInSlideCoordinateSystem=0
        )
        write_dicom(
            tmp_path / f"{index}.dcm",
            image,
            0.5,
            SeriesInstanceUID="1.2.5",
            TotalPixelMatrixOriginSequence=[origin],
            ImageOrientationSlide=[0, 1, 0, 1, 0, 0],
        )
    [source] = find_slides([tmp_path])
    with open_slide(source) as slide:
        assert len(slide.scenes) == 2
        for index, image in enumerate(images):
            assert compute_mean_error(read_scene(slide, index), image) < 2


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL_422"])
def test_dicom_objective_power_is_checked(tmp_path, photometric):
    optical_path = build_dataset(OpticalPathIdentifier="1", ObjectiveLensPower=40)
    header = {"OpticalPathSequence": [optical_path], "PhotometricInterpretation": photometric}
    with open_test_slide(write_dicom(tmp_path / "a.dcm", IMAGE, 0.5, **header)) as slide:
        assert "40x objective" in slide.warnings[0]

"""Files with several scenes, labels and overviews."""

from itertools import combinations, permutations

import cv2
import numpy as np
import pytest
import tifffile

from gleason.errors import SlideError
from tests.helpers.images import (
    compute_mean_error,
    draw_stained_image,
    open_test_slide,
    read_scene,
    reduce_image,
    write_ome,
)

FIRST = draw_stained_image(640, 800, cell=12, seed=1)
# Exactly half of FIRST, as a pyramid level would be.
SECOND = draw_stained_image(320, 400, cell=12, seed=2)
LABEL = cv2.putText(np.full((900, 900, 3), 235, np.uint8), "DOE J", (9, 400), 0, 8, (0, 0, 0), 20)
MACRO = draw_stained_image(200, 600, seed=3)


def assert_scenes(path, expected_images, *, mpp=None, warning_count=0):
    """Check each scene's pixels, and that the rest of the canvas is white."""
    with open_test_slide(path, mpp) as slide:
        assert (slide.mpp, len(slide.warnings)) == (0.5, warning_count)
        expected = np.full((*slide.size[::-1], 3), 255, np.uint8)
        for scene, image in zip(slide.scenes, expected_images, strict=True):
            expected[scene.y : scene.y + scene.height, scene.x : scene.x + scene.width] = image
        assert np.array_equal(slide.read(0, 0, *slide.size, slide.size), expected)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_ome_scenes_are_read_in_any_order(tmp_path, order):
    images = [(FIRST, "20x_01", 0.5), (SECOND, "20x_02", 0.5), (LABEL, "label", None)]
    path = write_ome(tmp_path / "a.ome.tif", *(images[index] for index in order))
    assert_scenes(path, [images[index][0] for index in order if index < 2])


@pytest.mark.parametrize(
    "associated",
    [
        (MACRO, "macro image", 0.5),
        (MACRO, "S24.vsi - overview", 0.5),
        (MACRO, "SlidePreview", 0.5),
        (MACRO, "S24 Label_1", 0.5),
        (MACRO, None, 3.45),
        (np.pad(MACRO[:60, :60], ((70, 70), (270, 270), (0, 0)), constant_values=240), None, None),
        (LABEL, None, None),
        (LABEL, None, 0.5),
        (reduce_image(FIRST, 5), None, None),
    ],
    ids=range(9),
)
def test_label_or_overview_is_never_a_scene(tmp_path, associated):
    assert_scenes(write_ome(tmp_path / "a.ome.tif", associated, (FIRST, None, 0.5)), [FIRST])


def test_scene_named_after_file_with_label_in_its_name_is_read(tmp_path):
    images = (FIRST, "label study.czi #1", 0.5), (SECOND, "label study.czi #2", 0.5)
    assert_scenes(write_ome(tmp_path / "a.ome.tif", *images), [FIRST, SECOND])


def test_focal_planes_stored_as_ome_images_are_one_scene(tmp_path):
    blurred = cv2.GaussianBlur(SECOND, (0, 0), 2)
    images = ((image, None, 0.5) for image in (blurred, blurred, SECOND, FIRST))
    assert_scenes(write_ome(tmp_path / "a.ome.tif", *images), [SECOND, FIRST])


def test_file_truncated_between_scenes_is_rejected(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", (FIRST, None, 0.5), (SECOND, None, 0.5))
    with tifffile.TiffFile(path) as tiff:
        second_page_offset = tiff.pages[1].offset
    path.write_bytes(path.read_bytes()[:second_page_offset])
    with pytest.raises(SlideError, match="truncated"):
        open_test_slide(path, 0.5)


def test_identical_ome_images_are_separate_scenes(tmp_path):
    images = [(SECOND, None, 0.5)] * 2
    assert_scenes(write_ome(tmp_path / "a.ome.tif", *images), [SECOND, SECOND])


@pytest.mark.parametrize("mpp", [None, 1.0])
def test_skipped_image_with_tissue_gives_warning(tmp_path, mpp):
    finest_mpp = 0.25 if mpp else 0.5
    path = write_ome(tmp_path / "a.ome.tif", (FIRST, None, finest_mpp), (MACRO, None, mpp))
    assert_scenes(path, [FIRST], mpp=0.5, warning_count=1)


def test_scenes_without_mpp_are_read_at_override_mpp(tmp_path):
    images = (LABEL, None, None), (FIRST, None, None), (SECOND.repeat(2, 1), None, None)
    path = write_ome(tmp_path / "a.ome.tif", *images)
    assert_scenes(path, [FIRST, SECOND.repeat(2, 1)], mpp=0.5)


def test_file_with_only_a_label_is_rejected(tmp_path):
    with pytest.raises(SlideError, match="only label or overview"):
        open_test_slide(write_ome(tmp_path / "a.ome.tif", (LABEL, "label", 0.5)))


def test_declared_scene_without_pixels_is_rejected(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", (FIRST, None, 0.5), (SECOND, None, 0.5))
    xml = tifffile.tiffcomment(path).replace('IFD="1"', 'IFD="7"')
    tifffile.tiffcomment(path, xml.encode())
    with pytest.raises(SlideError, match="400 by 320 image"):
        open_test_slide(path)


@pytest.mark.parametrize("level_mpp", [None, 0.5, 2.0])
def test_levels_flattened_into_ome_images_are_not_scenes(tmp_path, level_mpp):
    scenes = FIRST, FIRST[::-1]
    images = [
        (scene[::factor, ::factor], None, 0.5 if factor == 1 else level_mpp)
        for scene in scenes
        for factor in (1, 4)
    ]
    path = write_ome(tmp_path / "a.ome.tif", *images)
    assert_scenes(path, scenes)
    with open_test_slide(path) as slide:
        assert np.array_equal(read_scene(slide, 1, downsample=4), scenes[1][::4, ::4])


@pytest.mark.parametrize("has_subifds", [True, False])
@pytest.mark.parametrize("second", [SECOND, FIRST[::-1]], ids=["half-size", "same-size"])
def test_generic_tiff_pyramids_are_separate_scenes(tmp_path, has_subifds, second):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(LABEL, metadata=None)
        for image in (FIRST, second):
            for factor in (1, 4):
                tiff.write(
                    reduce_image(image, factor),
                    tile=(128, 128),
                    subifds=int(has_subifds and factor == 1),
                    subfiletype=int(factor > 1),
                    resolution=(2e4 / factor,) * 2,
                    resolutionunit="CENTIMETER",
                    metadata=None,
                )
    assert_scenes(tmp_path / "a.tif", [FIRST, second])
    with open_test_slide(tmp_path / "a.tif") as slide:
        for index, image in enumerate((FIRST, second)):
            assert np.array_equal(read_scene(slide, index, downsample=4), reduce_image(image, 4))


def test_pages_of_different_sizes_under_imagej_description_are_scenes(tmp_path):
    options = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for image in (SECOND, FIRST):
            tiff.write(image, description="ImageJ=\nhyperstack=true\nimages=2", **options)
    assert_scenes(tmp_path / "a.tif", [SECOND, FIRST])


def test_finer_scene_is_resampled_and_keeps_its_qupath_coordinates(tmp_path):
    fine = SECOND[:, :396].repeat(2, 0).repeat(2, 1)
    path = write_ome(tmp_path / "a.ome.tif", (FIRST, None, 0.5), (fine, None, 0.25))
    with open_test_slide(path) as slide:
        scene = slide.scenes[1]
        assert (slide.mpp, scene.width, scene.height) == (0.5, 396, 320)
        assert compute_mean_error(read_scene(slide, 1), SECOND[:, :396]) < 2
    corners = np.array([(scene.x, scene.y), (scene.x + 396, scene.y + 320)])
    assert scene.convert_to_qupath(corners).tolist() == [[0, 0], [792, 640]]
    assert np.array_equal(scene.convert_from_qupath(scene.convert_to_qupath(corners)), corners)


@pytest.mark.parametrize("seed", range(3))
def test_random_scenes_are_disjoint_and_complete(tmp_path, seed):
    rng = np.random.default_rng(seed)
    images = [draw_stained_image(*rng.integers(70, 400, 2), seed=index) for index in range(6)]
    path = write_ome(tmp_path / "a.ome.tif", *((image, None, 0.5) for image in images))
    with open_test_slide(path) as slide:
        for index, image in enumerate(images):
            assert np.array_equal(read_scene(slide, index), image)
        for first, second in combinations(slide.scenes, 2):
            assert not first.find_overlapping_tiles(np.array([(second.x, second.y)]), 2048).any()

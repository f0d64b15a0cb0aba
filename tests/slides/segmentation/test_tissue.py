import cv2
import numpy as np
import pytest
from PIL import Image

from gleason.errors import SlideError
from tests.helpers.artefacts import add_rim, add_stroke, apply_colour_filter
from tests.helpers.images import (
    add_ink,
    corrupt_tiles,
    draw_core,
    draw_stained_image,
    make_feature,
    make_ring,
    segment_slide,
    write_geojson,
    write_test_slide,
)

DYES = {"green": (60, 170, 140), "blue": (40, 70, 190), "black": (40, 36, 30), "red": (205, 20, 25)}
PENS = DYES | {
    "crimson": (200, 60, 80),
    "orange": (250, 140, 40),
    "yellow": (250, 240, 90),
    "purple": (120, 60, 170),
    "pink": (240, 90, 170),
    "brown": (130, 80, 45),
}
# At 2 um per pixel the core is 3.072 by 1.024 mm, and the overview is 4 times smaller.
MPP, CORE_MM2 = 2.0, 3.072 * 1.024


@pytest.fixture
def segment_image(tmp_path):
    return lambda image: segment_slide(write_test_slide(tmp_path, image, MPP))


def add_black_margins(image):
    image[:200] = image[-200:] = 0
    return image


def tint_left_half(image, colour):
    image[:, :1024] = apply_colour_filter(image[:, :1024], colour)
    return image


TRANSFORMS = {
    "clean": lambda image: image,
    "pale": lambda image: 255 - (255 - image) // 3,
    "grey glass": lambda image: apply_colour_filter(image, (204, 204, 204)),
    "dim glass": lambda image: apply_colour_filter(image, (140, 140, 140)),
    "lavender glass": lambda image: apply_colour_filter(image, (237, 222, 242)),
    "pink glass": lambda image: apply_colour_filter(image, (250, 215, 230)),
    "amber glass": lambda image: apply_colour_filter(image, (240, 215, 170)),
    "blue glass": lambda image: apply_colour_filter(image, (195, 215, 245)),
    "half yellow glass": lambda image: tint_left_half(image, (250, 240, 215)),
    "no glass": lambda image: image[256:768, 256:1792],
    "black margins": add_black_margins,
    "coverslip edge": lambda image: add_stroke(image, (0, 860), (2048, 960), 30, (110, 100, 125)),
    "bubble on glass": lambda image: add_rim(image, (900, 120), 90, 12, (90, 80, 110)),
    "bubble on tissue": lambda image: add_rim(image, (900, 400), 330, 24, (70, 70, 80)),
    "wide bubble rim": lambda image: add_rim(image, (900, 400), 330, 45, (75, 70, 80)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_find_tissue_measures_area_without_reporting_ink(segment_image, name):
    tissue = segment_image(TRANSFORMS[name](draw_core()))
    assert tissue.area_mm2 == pytest.approx(CORE_MM2, rel=0.06)
    assert (tissue.pen_mm2, tissue.warnings) == (0, ())


def test_find_tissue_keeps_tissue_under_bubble_rim(segment_image):
    tissue = segment_image(TRANSFORMS["bubble on tissue"](draw_core()))
    assert tissue.mask[66:190, 66:446].all()
    assert not tissue.mask[:50].any()


def test_find_tissue_finds_nothing_on_blank_tinted_glass(segment_image):
    tissue = segment_image(np.full((512, 512, 3), (240, 210, 230), np.uint8))
    assert (tissue.area_mm2, tissue.pen_mm2) == (0, 0)


def test_find_tissue_finds_very_pale_tissue_and_warns(segment_image):
    tissue = segment_image(255 - (255 - draw_core()) // 10)
    assert tissue.area_mm2 == pytest.approx(CORE_MM2, rel=0.06)
    assert [warning[:22] for warning in tissue.warnings] == ["the stain is very pale"]


@pytest.mark.parametrize("sigma", [5, 10])
@pytest.mark.parametrize("start", [0, 1024], ids=["whole core", "half"])
def test_find_tissue_keeps_defocused_tissue(segment_image, sigma, start):
    image = draw_core()
    image[:, start:] = cv2.GaussianBlur(image, (0, 0), sigma)[:, start:]
    tissue = segment_image(image)
    assert tissue.mask[64:192, 64:448].all()
    assert tissue.pen_mm2 == 0


def test_find_tissue_keeps_small_fragment_and_drops_speck(segment_image):
    image = np.full((512, 512, 3), 245, np.uint8)
    image[300:306, 300:306] = draw_stained_image(6, 6)
    assert segment_image(image).area_mm2 == 0
    image[100:150, 100:150] = draw_stained_image(50, 50)
    assert 0.01 <= segment_image(image).area_mm2 < 0.02


@pytest.mark.parametrize("pen", PENS)
def test_find_tissue_records_pen_on_glass(segment_image, pen):
    tissue = segment_image(add_ink(draw_core(), (100, 20, 1900, 160), PENS[pen]))
    assert tissue.area_mm2 == pytest.approx(CORE_MM2, rel=0.06)
    assert tissue.ink[5:40, 25:475].all()
    assert tissue.pen_mm2 == pytest.approx(3.6 * 0.28, rel=0.25)
    assert tissue.hidden_mm2 == 0


@pytest.mark.parametrize("seed", range(12))
def test_find_tissue_ignores_stroke_of_any_colour_and_width(segment_image, seed):
    rng = np.random.default_rng(seed)
    start, end = rng.integers((0, 870), (600, 960)), rng.integers((1400, 870), (2048, 960))
    width, colour = int(rng.integers(8, 100)), rng.integers(30, 250, 3)
    tissue = segment_image(add_stroke(draw_core(), start.tolist(), end.tolist(), width, colour))
    assert tissue.mask[64:192, 64:448].all()
    assert not tissue.mask[202:].any()
    assert tissue.hidden_mm2 == 0


@pytest.mark.parametrize("pen", PENS)
def test_find_tissue_excludes_and_measures_tissue_under_ink(segment_image, pen):
    tissue = segment_image(add_ink(draw_core(), (800, 40, 1100, 980), PENS[pen]))
    assert not tissue.mask[:, 200:275].any()
    assert tissue.hidden_mm2 == pytest.approx(0.6 * 1.024, rel=0.3)


def test_find_tissue_measures_fragment_under_ink_dot(segment_image):
    image = np.full((768, 768, 3), 250, np.uint8)
    image[256:512, 256:512] = draw_stained_image(256, 256)
    tissue = segment_image(add_ink(image, (128, 128, 640, 640), PENS["green"]))
    assert tissue.area_mm2 == 0
    assert tissue.hidden_mm2 == pytest.approx(0.512**2, rel=0.5)


@pytest.mark.parametrize("dye", DYES)
def test_find_tissue_keeps_blood_secretion_and_margin_dye(segment_image, dye):
    image = add_ink(draw_core(), (256, 256, 1792, 272), DYES[dye])
    blood = draw_stained_image(368, 400, stroma=(205, 45, 75), nuclei=(180, 30, 60))
    image[400:768, 600:1000] = blood
    image[380:650, 1200:1500] = (235, 110, 170)
    tissue = segment_image(image)
    assert tissue.mask[64:192, 64:448].all()
    assert tissue.pen_mm2 == 0


@pytest.mark.parametrize(
    "image",
    [
        draw_stained_image(512, 512, stroma=(0, 0, 10), nuclei=(20, 60, 250), cell=16),
        draw_stained_image(512, 512, stroma=(1, 0, 0), nuclei=(4, 0, 0), cell=64),
        draw_core()[..., 1],
    ],
    ids=["fluorescence", "label mask", "greyscale"],
)
def test_find_tissue_rejects_image_that_is_not_brightfield(tmp_path, image):
    Image.fromarray(image).save(tmp_path / "a.png", compress_level=1)
    with pytest.raises(SlideError, match="brightfield"):
        segment_slide(tmp_path / "a.png", MPP)


def test_find_tissue_rebuilds_corrupt_overview_from_finer_level(tmp_path):
    path = write_test_slide(tmp_path, draw_core(), MPP)
    corrupt_tiles(path, [0], level=1)
    assert segment_slide(path).area_mm2 == pytest.approx(CORE_MM2, rel=0.06)


def test_find_tissue_limits_mask_to_region(tmp_path):
    region = write_geojson(tmp_path / "a.geojson", make_feature(make_ring(256, 256, 768, 768)))
    tissue = segment_slide(write_test_slide(tmp_path, draw_core()), region=region)
    assert tissue.mask[16:48, 16:48].all()
    assert tissue.area_mm2 == pytest.approx(0.256**2, rel=0.07)

import numpy as np
import pytest
from PIL import Image

from gleason.errors import SlideError
from tests.helpers.artefacts import apply_colour_filter, restain_image
from tests.helpers.images import (
    blur_image,
    draw_core,
    draw_stained_image,
    segment_slide,
    write_test_slide,
)

COUNTERSTAINS = {
    "blue haematoxylin": (140, 155, 205),
    "purple haematoxylin": (165, 135, 195),
    "nuclear fast red": (220, 130, 170),
    "methyl green": (120, 200, 185),
}
CHROMOGENS = {"none": None, "brown": (180, 125, 95), "red": (205, 95, 140)}
HE_IMAGES = {
    "blue": lambda: draw_core(stroma=(160, 125, 190), nuclei=(80, 70, 150)),
    "red": lambda: draw_core(stroma=(215, 55, 110), nuclei=(120, 35, 100)),
    "salmon": lambda: draw_core(stroma=(238, 175, 172), nuclei=(170, 115, 135)),
    "blue glass": lambda: apply_colour_filter(draw_core(), (200, 220, 245)),
    "defocused": lambda: blur_image(draw_core(), 16),
}


@pytest.mark.parametrize("chromogen", CHROMOGENS)
@pytest.mark.parametrize("counterstain", ["blue haematoxylin", "purple haematoxylin"])
def test_check_he_stain_rejects_immunostain(tmp_path, counterstain, chromogen):
    image = draw_core()[:, :1024]
    positive = image[..., 1] < 100
    positive[:, 600:] = False
    image = restain_image(image, COUNTERSTAINS[counterstain], CHROMOGENS[chromogen], positive)
    with pytest.raises(SlideError, match=r"^slide\.tiff: the stain is not H&E"):
        segment_slide(write_test_slide(tmp_path, image))


@pytest.mark.parametrize("chromogen", ["none", "brown"])
@pytest.mark.parametrize("counterstain", ["nuclear fast red", "methyl green"])
def test_check_he_stain_rejects_other_counterstains(tmp_path, counterstain, chromogen):
    image = draw_core()[:, :1024]
    positive = image[..., 1] < 100
    image = restain_image(image, COUNTERSTAINS[counterstain], CHROMOGENS[chromogen], positive)
    with pytest.raises(SlideError, match="the stain is not H&E"):
        segment_slide(write_test_slide(tmp_path, image))


@pytest.mark.parametrize("name", HE_IMAGES)
def test_check_he_stain_accepts_variants_of_he(tmp_path, name):
    tissue = segment_slide(write_test_slide(tmp_path, HE_IMAGES[name]()))
    assert tissue.area_mm2 == pytest.approx(0.768 * 0.256, rel=0.3)


@pytest.mark.parametrize("tint", [(215, 215, 215), (212, 226, 240)])
def test_check_he_stain_accepts_tinted_real_tissue_without_glass(real_data, tmp_path, tint):
    image = np.asarray(Image.open(real_data / "zurich/ZT80_38_A_1_1.jpg").reduce(2))
    image = apply_colour_filter(image[400:1200, 400:1200], tint)
    assert segment_slide(write_test_slide(tmp_path, image, 0.46)).mask.mean() > 0.95


def test_check_he_stain_accepts_core_that_is_half_blood(tmp_path):
    image = draw_core()
    blood = draw_stained_image(512, 768, stroma=(215, 60, 85), nuclei=(190, 25, 50))
    image[256:768, 256:1024] = blood
    tissue = segment_slide(write_test_slide(tmp_path, image))
    assert tissue.mask[16:48, 16:112].all()


@pytest.mark.parametrize("counterstain", COUNTERSTAINS)
def test_check_he_stain_separates_real_tissue_from_its_restained_copy(
    real_data, tmp_path, counterstain
):
    image = np.asarray(Image.open(real_data / "zurich/ZT80_38_A_1_1.jpg").reduce(2))
    assert segment_slide(write_test_slide(tmp_path, image, 0.46)).area_mm2 > 0.3
    path = write_test_slide(tmp_path, restain_image(image, COUNTERSTAINS[counterstain]), 0.46)
    with pytest.raises(SlideError, match="the stain is not H&E"):
        segment_slide(path)

import numpy as np
import pytest
from PIL import Image

from gleason.slides.segmentation.blur import Focus, measure_focus, select_blurred_tiles
from tests.helpers.images import blur_image, draw_stained_image


@pytest.mark.parametrize("contrast", [1, 0.5])
@pytest.mark.parametrize(
    ("sigma_um", "expected"), [(0.1, Focus.SHARP), (0.8, Focus.SOFT), (3, Focus.BLURRED)]
)
def test_measure_focus_orders_blur_at_any_contrast(contrast, sigma_um, expected):
    tile = 255 - contrast * (255 - draw_stained_image(256, 256))
    assert measure_focus(blur_image(tile, sigma_um / 0.5), 128).focus is expected


def test_measure_focus_detects_submicron_blur_of_real_tissue(real_data):
    paths = sorted((real_data / "zurich/patches").glob("*/*.jpg"))[::8]
    assert len(paths) == 19
    for path in paths:
        tile = np.asarray(Image.open(path).resize((345, 345)))[:256, :256]
        assert measure_focus(tile, 128).focus is Focus.SHARP
        assert measure_focus(blur_image(tile, 0.8 / 0.5), 128).focus >= Focus.SOFT


@pytest.mark.parametrize(
    ("counts", "expected_count"),
    [
        ((50, 0, 2, 0), 0),
        ((50, 0, 3, 0), 3),
        ((50, 10, 1, 1), 1),
        ((50, 30, 1, 1), 32),
        ((1000, 0, 10, 2), 2),
        ((0, 0, 2, 0), 2),
        ((0, 0, 0, 0), 0),
    ],
)
def test_select_blurred_tiles_ignores_isolated_soft_tiles(counts, expected_count):
    """`counts` are the numbers of sharp, marginal, soft and blurred tiles."""
    focus = np.repeat(list(Focus), [500, *counts])
    assert select_blurred_tiles(focus).sum() == expected_count

import numpy as np
import pytest
from scipy import ndimage

from gleason.cohort.splits.duplicates import find_duplicates
from gleason.slides.segmentation.tissue_hash import compute_tissue_hash


def draw_core(seed):
    """Every core has the same outline and the same broad shading; only its glands differ."""
    glands = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(60, 300)), 3)
    grey = 130 + 200 * glands + np.linspace(0, 60, 300)
    tissue = np.clip(grey[..., None] * [1.1, 0.7, 1], 0, 230).astype(np.uint8)
    return np.pad(tissue, ((40, 40), (40, 40), (0, 0)), constant_values=255)


def hash_image(image):
    return compute_tissue_hash(np.ascontiguousarray(image), image.min(2) < 240)


TRANSFORMS = {
    "shifted": lambda image: np.pad(image, ((90, 0), (0, 31), (0, 0)), constant_values=255),
    "mirrored": lambda image: image[::-1],
    "rotated": lambda image: ndimage.rotate(image, 37, order=1, cval=255),
    "rescanned": lambda image: ndimage.zoom(image, (3, 3, 1), order=1, mode="nearest"),
    "restained": lambda image: (255 * (image / 255) ** [0.6, 0.8, 1.3]).astype(np.uint8),
    "shortened": lambda image: image[:, 55:],
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_find_duplicates_finds_transformed_copy(transform):
    hashes = {str(seed): hash_image(draw_core(seed)) for seed in range(15)}
    assert find_duplicates(hashes | {"copy": hash_image(transform(draw_core(3)))}, {}) == [
        {"3", "copy"}
    ]


def test_find_duplicates_groups_copies_within_centre():
    hashes = dict.fromkeys("abcdefg", hash_image(draw_core(0)))
    assert find_duplicates(hashes, dict.fromkeys("abcdef", "A") | {"g": "B"}) == [set("abcdef")]


@pytest.mark.parametrize("grey", [255, 100])
def test_find_duplicates_ignores_uniform_slides(grey):
    blank = hash_image(np.full((50, 50, 3), grey, np.uint8))
    assert find_duplicates({"a": blank, "b": blank}, {}) == []

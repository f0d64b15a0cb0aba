import torch

from gleason.models.mcms.augmentation import (
    apply_random_dihedral,
    apply_stain_transform,
    sample_stain_transform,
)
from gleason.slides.stain_transform import STAIN_VECTORS
from tests.helpers.networks import make_pixel_bag


def test_random_dihedral_gives_all_eight_symmetries():
    torch.manual_seed(0)
    square = torch.arange(4).view(2, 2)
    expected = {str(side.rot90(rotations)) for side in (square, square.T) for rotations in range(4)}
    assert {str(apply_random_dihedral(square)) for _ in range(100)} == expected


def test_stain_transform_of_strength_0_is_identity():
    tiles = make_pixel_bag(2).tiles
    assert torch.equal(apply_stain_transform(tiles, sample_stain_transform(0)), tiles)


def test_stain_transform_keeps_glass_light_and_nuclei_blue():
    torch.manual_seed(0)
    pixels = torch.stack(
        [torch.full((3,), 255), 255 * (-1.5 * torch.tensor(STAIN_VECTORS[0])).exp()]
    ).byte()
    stained = torch.stack(
        [apply_stain_transform(pixels, sample_stain_transform(0.15)) for _ in range(50)]
    )
    glass, nuclei = stained.float().unbind(1)
    assert glass.min() > 240
    assert nuclei.std(0).min() > 3
    assert (nuclei.argmax(1) == 2).all()

"""Label-preserving augmentation of tiles.

Random numbers come from a CPU generator, so a seed gives the same augmentation on any device.
"""

import torch
from torch import Tensor

from gleason.slides.stain_transform import build_stain_transform


def apply_random_dihedral(image: Tensor, rng: torch.Generator | None = None) -> Tensor:
    """Transpose, and flip each axis, each with probability 1/2 (MCMS, section 3.2.1).

    Args:
        image: (H, W, ...). It is transposed only if it is square, so its shape never changes.
        rng: The generator, or None for the default one.
    """
    transpose, *flips = (torch.rand(3, generator=rng) < 0.5).tolist()
    if transpose and image.shape[0] == image.shape[1]:
        image = image.transpose(0, 1)
    return image.flip([axis for axis, flip in enumerate(flips) if flip])


def sample_stain_transform(strength: float, rng: torch.Generator | None = None) -> Tensor:
    """Sample a change of laboratory and scanner, as a (4, 3) affine map of optical density.

    Args:
        strength: As for `build_stain_transform`.
        rng: The generator, or None for the default one.
    """
    draws = torch.rand(4, 3, generator=rng).numpy()
    return torch.from_numpy(build_stain_transform(strength, draws))


def apply_stain_transform(tiles: Tensor, transform: Tensor) -> Tensor:
    """Return uint8 `tiles`, (..., 3), after a `transform` from `sample_stain_transform`."""
    transform = transform.to(tiles.device, non_blocking=True)
    with torch.autocast(tiles.device.type, enabled=False):
        log_intensity = tiles.float().add_(1).div_(256).log_()
        log_intensity = (log_intensity @ transform[:3]).sub_(transform[3])
    return log_intensity.exp_().mul_(256).sub_(1).round_().clamp_(0, 255).to(torch.uint8)

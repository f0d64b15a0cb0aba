"""Writing an image as a pyramidal TIFF."""

import io
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from gleason.arrays import Pixels
from gleason.files import write_bytes

_LEVEL_STEP = 4


def write_pyramid(path: Path, image: Pixels, mpp: float | None, levels: int = 3) -> None:
    """Write a tiled JPEG TIFF whose levels are reduced by 4, as PANDA's are.

    Args:
        path: The output file.
        image: The RGB pixels of level 0.
        mpp: Microns per level-0 pixel; None writes no resolution.
        levels: The number of levels.

    Raises:
        OutputError: The file cannot be written.
    """
    content = io.BytesIO()
    level = Image.fromarray(image)
    with tifffile.TiffWriter(content) as tiff:
        for index in range(levels):
            pixels_per_cm = mpp and 1e4 / (mpp * _LEVEL_STEP**index)
            tiff.write(
                np.asarray(level),
                photometric="rgb",
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90},
                resolution=(pixels_per_cm, pixels_per_cm) if pixels_per_cm else None,
                resolutionunit="CENTIMETER" if pixels_per_cm else None,
                subfiletype=int(index > 0),
                metadata=None,
            )
            level = level.reduce(_LEVEL_STEP)
    write_bytes(path, content.getbuffer())

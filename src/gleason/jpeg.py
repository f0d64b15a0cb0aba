"""JPEG encoding and decoding."""

import io
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

ChromaSubsampling = Literal["4:4:4", "4:2:2", "4:2:0"]

DEFAULT_QUALITY = 86


def encode_jpeg(
    image: Image.Image | NDArray[np.uint8],
    *,
    quality: int = DEFAULT_QUALITY,
    subsampling: ChromaSubsampling = "4:2:0",
) -> bytes:
    """Encode an RGB image.

    Args:
        image: A Pillow image, or a (H, W, 3) uint8 array.
        quality: The JPEG quality, from 1 to 100.
        subsampling: The chroma subsampling; "4:4:4" keeps colour at full resolution.

    Returns:
        The bytes of a JPEG file.
    """
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, subsampling=subsampling)
    return buffer.getvalue()


def decode_jpeg(data: bytes) -> NDArray[np.uint8]:
    """Decode the JPEG file `data` to a (H, W, 3) uint8 array.

    Raises:
        OSError: `data` is truncated, or is not a JPEG file.
    """
    return np.asarray(Image.open(io.BytesIO(data), formats=["JPEG"]))

"""PNG and JPEG images. Their stored resolution is for printing, so they have no mpp."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from gleason.arrays import Pixels
from gleason.slides.readers.base import Level, Reader, UnsupportedSlideError, flatten_alpha

PLAIN_SUFFIXES = (".png", ".jpg", ".jpeg")


class PlainReader(Reader):
    """Decodes the whole image when it is opened."""

    def __init__(self, path: Path) -> None:
        with open_plain_image(path) as image:
            self._pixels = flatten_alpha(image)
        self.levels = [Level(*image.size, 1.0)]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._pixels[y : y + height, x : x + width].copy()


@contextmanager
def open_plain_image(path: Path) -> Iterator[Image.Image]:
    """Open a PNG or JPEG file with Pillow.

    Raises:
        UnsupportedSlideError: The image exceeds Pillow's pixel limit.
    """
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=("PNG", "JPEG")) as image,
        ):
            yield image
    except Image.DecompressionBombError as error:
        raise UnsupportedSlideError(
            "the image is too large to decode at once. Convert it with vips tiffsave --tile."
        ) from error

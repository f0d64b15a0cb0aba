"""The interface that every reader implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from gleason.arrays import Pixels
from gleason.slides.scene import Scene

# A level with downsample 4.0002 serves a request for 4, and one at 2.01 mpp a request for 2.
LEVEL_TOLERANCE = 1.05


class Level(NamedTuple):
    """The size of one pyramid level, and its level-0 pixels per pixel."""

    width: int
    height: int
    downsample: float


class UnsupportedSlideError(Exception):
    """A reader parsed the file and rejects it. The message is shown to the user."""


class LayoutError(UnsupportedSlideError):
    """The file is incomplete or cannot be read in bounded memory, so no other reader is tried."""


class ColourSpaceError(UnsupportedSlideError):
    """The first page is in a colour space, such as a palette, that only OpenSlide converts."""


class Reader(ABC):
    """A pyramid of 8-bit pixels. Reads are thread-safe and raise the library's own errors.

    Attributes:
        levels: The pyramid levels, finest first.
        mpp: Microns per level-0 pixel in x and y, as stored in the file.
        objective_power: The nominal magnification, as stored in the file.
        scenes: The scanned areas; empty if the whole canvas is one scene.
        warnings: Lower-case clauses on anything in the file that was not read.
    """

    levels: Sequence[Level]
    mpp: tuple[float, float] | None = None
    objective_power: float | None = None
    scenes: tuple[Scene, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of level 0."""
        return self.levels[0].width, self.levels[0].height

    def select_level(self, downsample: float) -> int:
        """Return the index of the coarsest level that is fine enough for `downsample`."""
        limit = downsample * LEVEL_TOLERANCE
        return max(
            (index for index, level in enumerate(self.levels) if level.downsample <= limit),
            default=0,
        )

    @abstractmethod
    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        """Return (height, width, 3) pixels of a box inside `level`, in that level's pixels."""

    def close(self) -> None:  # noqa: B027  Most readers hold no file of their own.
        """Release the file."""


def flatten_alpha(image: Image.Image, background: str = "white") -> Pixels:
    """Composite `image` on `background` and return RGB pixels. No ICC profile is applied."""
    if image.has_transparency_data:
        image = Image.alpha_composite(
            Image.new("RGBA", image.size, background), image.convert("RGBA")
        )
    return np.asarray(image.convert("RGB"))

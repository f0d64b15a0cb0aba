"""An open slide, read by level-0 boxes at any resolution."""

from collections.abc import Iterable
from typing import Self

from gleason.arrays import Pixels
from gleason.errors import SlideError
from gleason.slides.readers.base import Reader
from gleason.slides.readers.resampling import read_box
from gleason.slides.scene import Scene


class Slide:
    """An open slide. It is a context manager, and its reads are thread-safe.

    Attributes:
        name: The file name, for messages.
        mpp: Microns per level-0 pixel.
        size: Width and height of the level-0 canvas.
        scenes: The scanned areas on the canvas; at least one.
        origin: Top-left corner of the scenes' bounding box.
        extent: Width and height of the scenes' bounding box.
        warnings: Lower-case clauses on anything about the file that needs review.
    """

    def __init__(
        self, name: str, reader: Reader, mpp: float, *, warnings: Iterable[str] = ()
    ) -> None:
        self.name = name
        self.mpp = mpp
        self.size = width, height = reader.size
        self.scenes = reader.scenes or (Scene(x=0, y=0, width=width, height=height),)
        self.origin = min(scene.x for scene in self.scenes), min(scene.y for scene in self.scenes)
        self.extent = (
            max(scene.x + scene.width for scene in self.scenes) - self.origin[0],
            max(scene.y + scene.height for scene in self.scenes) - self.origin[1],
        )
        self.warnings = (*reader.warnings, *warnings)
        self._reader = reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def select_level(self, downsample: float) -> int:
        """Return the index of the level that serves `downsample` level-0 pixels per pixel."""
        return self._reader.select_level(downsample)

    def get_downsample(self, downsample: float) -> float:
        """Return the stored downsample of the level that serves `downsample`."""
        return self._reader.levels[self.select_level(downsample)].downsample

    def read(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        size: tuple[int, int],
        *,
        level: int | None = None,
    ) -> Pixels:
        """Read a box of the canvas.

        Args:
            x: Left edge, in level-0 pixels.
            y: Top edge, in level-0 pixels.
            width: Width, in level-0 pixels.
            height: Height, in level-0 pixels.
            size: Width and height of the result.
            level: The level to read; by default the coarsest that is fine enough.

        Returns:
            RGB pixels, white outside the scanned area.

        Raises:
            SlideError: A stored tile in the box cannot be decoded.
        """
        try:
            return read_box(self._reader, (x, y, width, height), size, level)
        except Exception as error:  # Each codec has its own exception types.
            raise SlideError(
                f"{self.name}: part of the image is damaged. Copy or scan the slide again."
            ) from error

"""The interface between the threads that read tiles and an encoder."""

from typing import Any, Protocol

from numpy.typing import NDArray

from gleason.arrays import Pixels

TileValues = dict[int, NDArray[Any]]


class EncoderRuntime(Protocol):
    """Encodes the tiles of one slide at a time.

    Attributes:
        size: The tile width that `add` takes; None for the slide's stored resolution.
    """

    size: int | None

    def add(self, rows: TileValues, index: int, tile: Pixels) -> None:
        """Encode `tile` into `rows[index]`, now or by the end of `finish`. Thread-safe."""

    def finish(self, rows: TileValues) -> None:
        """Complete `rows`. It is called after a slide's last tile, even if the slide failed."""
        return

"""The scanned areas of a slide, and their coordinates in QuPath."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gleason.arrays import Float64Array, Int64Array, Mask


@dataclass(frozen=True, kw_only=True)
class Scene:
    """One scanned area on a slide's level-0 canvas. QuPath opens each as a separate image.

    Attributes:
        x: Left edge of the scanned area, in canvas pixels.
        y: Top edge of the scanned area, in canvas pixels.
        width: Width of the scanned area, in canvas pixels.
        height: Height of the scanned area, in canvas pixels.
        qupath_origin: The canvas position of pixel (0, 0) of QuPath's image.
        qupath_scale: QuPath's pixels per canvas pixel; 1 unless the scenes differ in mpp.
    """

    x: int
    y: int
    width: int
    height: int
    qupath_origin: tuple[int, int] = (0, 0)
    qupath_scale: float = 1.0

    def convert_to_qupath(self, points: "Float64Array | Int64Array") -> "Float64Array":
        """Convert (N, 2) x, y from canvas pixels to the pixels of QuPath's image."""
        shifted: Float64Array = points.astype(float) - self.qupath_origin
        return shifted * self.qupath_scale

    def convert_from_qupath(self, points: "Float64Array") -> "Float64Array":
        """Convert (N, 2) x, y from the pixels of QuPath's image to canvas pixels."""
        return points / self.qupath_scale + self.qupath_origin

    def find_overlapping_tiles(self, coords: "Int64Array", side: float) -> "Mask":
        """Find the tiles that overlap this scene.

        Args:
            coords: (N, 2) top-left x, y of the tiles, in canvas pixels.
            side: Side of a tile, in canvas pixels.

        Returns:
            (N,) booleans.
        """
        x, y = coords[:, 0], coords[:, 1]
        overlaps_x = (x + side > self.x) & (x < self.x + self.width)
        return overlaps_x & (y + side > self.y) & (y < self.y + self.height)

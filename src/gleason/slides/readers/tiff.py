"""Generic TIFF, OME-TIFF, ImageJ TIFF and Aperio SVS, through tifffile."""

from pathlib import Path

from tifffile import COMPRESSION

from gleason.arrays import Pixels
from gleason.slides.readers.base import Reader
from gleason.slides.readers.multi_scene import MultiSceneReader
from gleason.slides.readers.tiff_image import SegmentCache
from gleason.slides.readers.tiff_scenes import build_scene_pyramids
from gleason.slides.readers.tiff_series import list_series, open_tiff_file
from gleason.slides.scene import Scene


class TiffReader(Reader):
    """Reads every scene of a TIFF at its sharpest focal plane.

    Attributes:
        is_dense_jpeg: Whether every tile of every level is stored, as JPEG.
        is_focal_stack: Whether the file declares several focal planes.

    Raises:
        UnsupportedSlideError: The file is truncated or holds no RGB scan.
    """

    def __init__(self, path: Path) -> None:
        self._file = open_tiff_file(path)
        self._cache = SegmentCache()
        try:
            all_series = list_series(self._file, self._cache)
            pyramids, warnings = build_scene_pyramids(all_series)
        except BaseException:
            self.close()
            raise
        self._canvas: Reader = pyramids[0]
        if len(pyramids) > 1:
            self._canvas = MultiSceneReader(pyramids)
            self.scenes = self._canvas.scenes
        else:
            # QuPath does not crop a sparse TIFF to its stored tiles, so its origin stays (0, 0).
            x, y, width, height = pyramids[0].images[0].find_stored_bounds()
            self.scenes = (Scene(x=x, y=y, width=width, height=height),)
        self.levels = self._canvas.levels
        self.mpp = self._canvas.mpp
        self.objective_power = self._canvas.objective_power
        self.warnings = tuple(warnings)
        self.is_focal_stack = any(len(series.planes) > 1 for series in all_series)
        self.is_dense_jpeg = all(
            image.keyframe.compression == COMPRESSION.JPEG and all(image.pages[0].databytecounts)
            for image in pyramids[0].images
        )

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._canvas.read(level, x, y, width, height)

    def close(self) -> None:
        self._cache.clear()
        self._file.close()

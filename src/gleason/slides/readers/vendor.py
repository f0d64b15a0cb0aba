"""Scanner vendors' formats, through OpenSlide."""

import threading
from pathlib import Path

import cv2
import numpy as np
import openslide
from PIL import Image

from gleason.arrays import Pixels
from gleason.slides.readers.base import Level, Reader, flatten_alpha
from gleason.slides.resolution import parse_number
from gleason.slides.scene import Scene

_CACHE_BYTES = 64 << 20
# QuPath crops these formats to OpenSlide's bounds, and shows the others' whole canvas.
_VENDORS_CROPPED_BY_QUPATH = ("mirax", "leica")
# These store the power of the lens, which a camera adapter makes unrelated to the mpp.
_VENDORS_WITH_LENS_POWER = ("mirax", "zeiss")


class OpenSlideReader(Reader):
    """Reads any format that OpenSlide supports.

    Raises:
        openslide.OpenSlideError: OpenSlide cannot open the file.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._handle = handle = self._open_handle()
        self.levels = [
            Level(*size, downsample)
            for size, downsample in zip(
                handle.level_dimensions, handle.level_downsamples, strict=True
            )
        ]
        properties = handle.properties
        vendor = properties.get("openslide.vendor")
        if "openslide.mpp-x" in properties and "openslide.mpp-y" in properties:
            self.mpp = float(properties["openslide.mpp-x"]), float(properties["openslide.mpp-y"])
        if vendor not in _VENDORS_WITH_LENS_POWER:
            self.objective_power = parse_number(properties.get("openslide.objective-power"))
        x, y, width, height = (
            int(properties.get(f"openslide.bounds-{key}", default))
            for key, default in zip(("x", "y", "width", "height"), (0, 0, *self.size), strict=True)
        )
        qupath_origin = (x, y) if vendor in _VENDORS_CROPPED_BY_QUPATH else (0, 0)
        self.scenes = (Scene(x=x, y=y, width=width, height=height, qupath_origin=qupath_origin),)
        self._background = "#" + properties.get("openslide.background-color", "ffffff")

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        # OpenSlide interpolates unless the location falls on one of the level's own pixels.
        downsample = self.levels[level].downsample
        arguments = (round(x * downsample), round(y * downsample)), level, (width, height)
        try:
            region = self._handle.read_region(*arguments)
        except openslide.OpenSlideError:
            region = self._read_with_new_handle(*arguments)
        rgba = np.asarray(region)
        if rgba[..., 3].min() < 255:
            return flatten_alpha(region, self._background)
        return np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), np.uint8)

    def close(self) -> None:
        self._handle.close()

    def _open_handle(self) -> openslide.OpenSlide:
        handle = openslide.OpenSlide(self._path)
        handle.set_cache(openslide.OpenSlideCache(_CACHE_BYTES))
        return handle

    def _read_with_new_handle(
        self, location: tuple[int, int], level: int, size: tuple[int, int]
    ) -> Image.Image:
        """Retry on a private handle: one thread's error invalidates a handle for all threads.

        The invalid handle is closed by garbage collection once no thread refers to it.
        """
        with self._lock:
            handle = self._open_handle()
            region = handle.read_region(location, level, size)
            self._handle = handle
        return region

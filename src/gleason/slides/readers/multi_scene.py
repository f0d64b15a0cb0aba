"""Several scenes of one file, laid out on one canvas."""

import math
from collections.abc import Sequence

import numpy as np

from gleason.arrays import Pixels
from gleason.slides.readers.base import LEVEL_TOLERANCE, Level, Reader
from gleason.slides.readers.resampling import read_box
from gleason.slides.scene import Scene

# Stored tile coordinates depend on the layout: raise TISSUE_VERSION if it changes.
_SCENE_GAP = 2048
_SCENE_ALIGNMENT = 256
_MPP_TOLERANCE = 0.005


class MultiSceneReader(Reader):
    """Places scenes in rows, in file order, at the mpp of the coarsest. The gaps are white.

    Stage positions are not used: converters drop them or write them in undeclared units.
    """

    def __init__(self, readers: Sequence[Reader]) -> None:
        self._readers = readers
        scales = [1.0] * len(readers)
        mpps = [reader.mpp for reader in readers if reader.mpp]
        if len(mpps) == len(readers):
            coarsest = max(readers, key=lambda reader: reader.mpp or ())
            self.mpp, self.objective_power = coarsest.mpp, coarsest.objective_power
            ratios = (max(mpps)[0] / mpp_x for mpp_x, _ in mpps)
            scales = [ratio if ratio > 1 + _MPP_TOLERANCE else 1.0 for ratio in ratios]
        self.scenes = _arrange_scenes([reader.size for reader in readers], scales)
        width = max(scene.x + scene.width for scene in self.scenes)
        height = max(scene.y + scene.height for scene in self.scenes)
        downsamples = [1.0]
        for downsample in sorted(
            level.downsample / scale
            for reader, scale in zip(readers, scales, strict=True)
            for level in reader.levels
        ):
            if downsample > downsamples[-1] * LEVEL_TOLERANCE:
                downsamples.append(downsample)
        self.levels = [
            Level(math.ceil(width / downsample), math.ceil(height / downsample), downsample)
            for downsample in downsamples
        ]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        downsample = self.levels[level].downsample
        pixels = np.full((height, width, 3), 255, np.uint8)
        for scene, reader in zip(self.scenes, self._readers, strict=True):
            scene_x, scene_y = round(scene.x / downsample), round(scene.y / downsample)
            left, top = max(x, scene_x), max(y, scene_y)
            right = min(x + width, scene_x + round(scene.width / downsample))
            bottom = min(y + height, scene_y + round(scene.height / downsample))
            if left < right and top < bottom:
                step, size = downsample * scene.qupath_scale, (right - left, bottom - top)
                box = (
                    (left - scene_x) * step,
                    (top - scene_y) * step,
                    size[0] * step,
                    size[1] * step,
                )
                pixels[top - y : bottom - y, left - x : right - x] = read_box(reader, box, size)
        return pixels


def _arrange_scenes(sizes: Sequence[tuple[int, int]], scales: Sequence[float]) -> tuple[Scene, ...]:
    """Fill rows from left to right, up to a width that keeps the canvas roughly square."""
    sizes = [
        (max(1, round(width / scale)), max(1, round(height / scale)))
        for (width, height), scale in zip(sizes, scales, strict=True)
    ]
    area = sum(_add_gap(width) * _add_gap(height) for width, height in sizes)
    max_row_width = max(1.5 * math.sqrt(area), *(width for width, _ in sizes))
    scenes = []
    x = y = next_row_y = 0
    for (width, height), scale in zip(sizes, scales, strict=True):
        if x + width > max_row_width:
            x, y = 0, next_row_y
        scenes.append(
            Scene(x=x, y=y, width=width, height=height, qupath_origin=(x, y), qupath_scale=scale)
        )
        x, next_row_y = x + _add_gap(width), max(next_row_y, y + _add_gap(height))
    return tuple(scenes)


def _add_gap(length: int) -> int:
    return math.ceil((length + _SCENE_GAP) / _SCENE_ALIGNMENT) * _SCENE_ALIGNMENT

"""Reading a label mask's stored values: no palette, compositing or intensity scaling is applied."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Pixels
from gleason.errors import SlideError
from gleason.slides.opening import translate_reader_errors
from gleason.slides.readers.base import Level, Reader
from gleason.slides.readers.plain import PLAIN_SUFFIXES, open_plain_image
from gleason.slides.scene import Scene

_BLOCK_SIDE = 2048
_MAX_LABEL_VALUE = 5


def sample_mask_image(
    values: NDArray[np.uint8],
    path: Path,
    downsample: float,
    scene: Scene,
    canvas_size: tuple[int, int] | None,
) -> None:
    """Copy a mask into `values` by nearest neighbour, because labels cannot be averaged.

    Args:
        values: The whole canvas, modified in place.
        path: A TIFF or PNG mask, at any resolution.
        downsample: Level-0 pixels per pixel of `values`.
        scene: The scene that the mask annotates.
        canvas_size: The canvas's level-0 size, if the mask may cover that instead of `scene`.

    Raises:
        SlideError: The mask is unreadable, or its aspect ratio is not the slide's.
    """
    with translate_reader_errors(path):
        reader = _PlainMask(path) if path.suffix.lower() in PLAIN_SUFFIXES else _TiffMask(path)
    with closing(reader):
        boxes = [(0, 0, *canvas_size)] if canvas_size else []
        if not canvas_size or scene.qupath_origin != (0, 0):
            boxes.append((scene.x, scene.y, scene.width, scene.height))
        x, y, width, height = _select_box(path.name, reader.size, boxes)
        mask_downsample = width / reader.size[0]
        level = reader.select_level(downsample / mask_downsample)
        level_width, level_height, level_downsample = reader.levels[level]
        step = mask_downsample * level_downsample
        top, rows = _map_axis(y, height, downsample, step, level_height)
        left, columns = _map_axis(x, width, downsample, step, level_width)
        target = values[top:, left:][: len(rows), : len(columns)]
        rows, columns = rows[: target.shape[0]], columns[: target.shape[1]]
        block_side = max(1, int(_BLOCK_SIDE / max(1, downsample / step)))
        for row in range(0, len(rows), block_side):
            for column in range(0, len(columns), block_side):
                ys, xs = rows[row : row + block_side], columns[column : column + block_side]
                box = int(xs[0]), int(ys[0]), int(xs[-1] - xs[0]) + 1, int(ys[-1] - ys[0]) + 1
                try:
                    block = reader.read(level, *box)[np.ix_(ys - ys[0], xs - xs[0])]
                except Exception as error:  # Each codec has its own exception types.
                    raise SlideError(f"{path.name}: the mask is damaged. Copy it again.") from error
                target[row : row + block_side, column : column + block_side] = block


def _select_box(
    name: str, mask_size: tuple[int, int], boxes: Sequence[tuple[int, int, int, int]]
) -> tuple[int, int, int, int]:
    """Return the box that has the mask's size, else the first that has its aspect ratio."""
    mask_width, mask_height = mask_size
    for box in sorted(boxes, key=lambda box: box[2:] != mask_size):
        if abs(box[3] * mask_width / box[2] - mask_height) <= 1 + mask_height / mask_width:
            return box
    raise SlideError(
        f"{name}: the mask is {mask_width} by {mask_height} pixels, which does not fit a slide of "
        f"{boxes[0][2]} by {boxes[0][3]}. Check that it belongs to this slide."
    )


def _map_axis(
    start: int, length: int, downsample: float, step: float, mask_length: int
) -> tuple[int, NDArray[np.intp]]:
    """Return the first output index in a span, and the mask index under each output pixel."""
    indices = np.arange(max(0, int(start / downsample)), np.ceil((start + length) / downsample))
    positions = ((indices + 0.5) * downsample - start) / step
    return int(indices[0]), np.clip(positions.astype(np.intp), 0, mask_length - 1)


def _convert_labels(samples: NDArray[Any], palette: NDArray[Any] | None) -> Pixels:
    """Return (height, width) labels from (height, width, channels) stored samples.

    An indexed image's labels are its indices, unless an optimiser built its palette from label
    values: no display colour is that close to black.
    """
    labels: Pixels = np.clip(samples[..., 0], 0, 255).astype(np.uint8)
    if palette is not None:
        used = palette[: int(labels.max()) + 1]
        if 0 < used.max() <= _MAX_LABEL_VALUE:
            return np.asarray(used[:, 0], np.uint8)[labels]
    if samples.shape[2] in (2, 4):
        labels[samples[..., -1] == 0] = 0
    return labels


class _PlainMask(Reader):
    def __init__(self, path: Path) -> None:
        with open_plain_image(path) as image:
            palette = np.reshape(image.getpalette() or [], (-1, 3)) if image.mode == "P" else None
            self._labels = _convert_labels(np.atleast_3d(np.asarray(image)), palette)
        self.levels = [Level(*image.size, 1.0)]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self._labels[y : y + height, x : x + width]


class _TiffMask(Reader):
    """Tiles that a sparse mask omits are 0. Levels that may be padded are not used."""

    def __init__(self, path: Path) -> None:
        from gleason.slides.readers.tiff_image import SegmentCache, TiffPyramid
        from gleason.slides.readers.tiff_scenes import find_unambiguous_downsample
        from gleason.slides.readers.tiff_series import list_series, open_tiff_file

        self._file = open_tiff_file(path)
        try:
            all_series = list_series(self._file, SegmentCache(), is_mask=True)
            images = (image for series in all_series for image in series.planes[0])
            full, *others = sorted(images, key=lambda image: image.size, reverse=True)
            pyramid = TiffPyramid(full)
            for image in others:
                downsample = find_unambiguous_downsample(full, image)
                if downsample and downsample > pyramid.levels[-1].downsample:
                    pyramid.set_level(downsample, image)
            for image in pyramid.images:
                image.check_layout()
        except BaseException:
            self.close()
            raise
        self.levels, self._images = pyramid.levels, pyramid.images

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        samples = self._images[level].read_samples(x, y, width, height, fill_value=0)
        return _convert_labels(samples, None)

    def close(self) -> None:
        self._file.close()

"""Comparing images by a bounded sample of their pixels, where metadata is not conclusive."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from gleason.arrays import Float32Array, Float64Array, Pixels
from gleason.slides.readers.base import Reader
from gleason.slides.readers.resampling import read_box

_WINDOW_SIDE = 64
_BLOCK_SIDE = 256
_MAX_BLOCKS = 256
_TEXTURED_WINDOW_COUNT = 9
# In grey levels; see `_measure_texture`.
_MIN_TEXTURE = 0.25
_TISSUE_TEXTURE = 3.0
_SUFFICIENT_TISSUE_WINDOWS = 24
_SMOOTHING = 4
_MIN_COMPARED_SIDE = 4
_FOCUS_WINDOW_SIDE = 256
_MIN_STAIN_BRIGHTNESS = 100


class Window(NamedTuple):
    """A sample of an image: its box in level-0 pixels, and its smoothed grey values."""

    box: tuple[float, float, float, float]
    values: Float32Array


def find_textured_windows(reader: Reader) -> list[Window]:
    """Return the most textured windows of the coarsest level; none if the image is blank."""
    downsample = reader.levels[-1].downsample
    scored = []
    for x, y, block in _sample_blocks(reader):
        height, width = (min(_WINDOW_SIDE, side) for side in block.shape[:2])
        for top, left in product(
            range(0, block.shape[0] - height + 1, height),
            range(0, block.shape[1] - width + 1, width),
        ):
            values = _smooth_window(block[top : top + height, left : left + width])
            texture = _measure_texture(values)
            if texture >= _MIN_TEXTURE:
                corner = (x + left) * downsample, (y + top) * downsample
                box = *corner, width * downsample, height * downsample
                scored.append((texture, Window(box, values)))
        if sum(texture > _TISSUE_TEXTURE for texture, _ in scored) >= _SUFFICIENT_TISSUE_WINDOWS:
            break
    scored.sort(key=lambda item: -item[0])
    return [window for _, window in scored[:_TEXTURED_WINDOW_COUNT]]


def compute_similarity(windows: Sequence[Window], reference: Reader, downsample: float) -> float:
    """Correlate windows of one image with the same areas of another.

    Args:
        windows: At least one window, from `find_textured_windows`.
        reference: The other image.
        downsample: Level-0 pixels of `reference` per level-0 pixel of the windows' image.

    Returns:
        The median Pearson correlation. Padding beyond `reference` and undecodable areas are
        ignored, and the result is 0 if nothing else remains.
    """
    correlations = []
    for (x, y, width, height), values in windows:
        step_x, step_y = width / values.shape[1], height / values.shape[0]
        column_count = min(values.shape[1], int((reference.size[0] / downsample - x) / step_x))
        row_count = min(values.shape[0], int((reference.size[1] / downsample - y) / step_y))
        if min(column_count, row_count) < _MIN_COMPARED_SIDE:
            continue
        values = values[:row_count, :column_count]
        extent = column_count * step_x * downsample, row_count * step_y * downsample
        size = column_count * _SMOOTHING, row_count * _SMOOTHING
        if _measure_texture(values) < _MIN_TEXTURE:
            continue
        with suppress(Exception):  # Damage is reported when the tiles are read.
            box = x * downsample, y * downsample, *extent
            expected = _smooth_window(read_box(reference, box, size))
            is_uniform = not expected.std()
            correlations.append(
                0 if is_uniform else np.corrcoef(values.ravel(), expected.ravel())[0, 1]
            )
    return float(np.median(correlations)) if correlations else 0.0


def select_sharpest(planes: Sequence[Reader]) -> int:
    """Return the index of the sharpest of one or more focal planes of one area."""
    return int(measure_sharpness(planes).argmax()) if len(planes) > 1 else 0


def measure_sharpness(planes: Sequence[Reader]) -> Float64Array:
    """Return the sharpness of each focal plane of one area.

    Sharpness is the energy of the Laplacian of Gaussian at level 0, which sensor noise and
    compression affect little. Every plane is measured on the same textured windows.
    """
    from_middle = sorted(range(len(planes)), key=lambda index: abs(index - len(planes) // 2))
    windows = next(filter(None, (find_textured_windows(planes[i]) for i in from_middle)), [])
    side = _FOCUS_WINDOW_SIDE
    energies = np.zeros((len(planes), len(windows)))
    for (plane_index, plane), (window_index, window) in product(
        enumerate(planes), enumerate(windows)
    ):
        x, y, width, height = window.box
        left = max(0, min(round(x + (width - side) / 2), plane.size[0] - side))
        top = max(0, min(round(y + (height - side) / 2), plane.size[1] - side))
        with suppress(Exception):  # A damaged window counts as not sharp.
            pixels = plane.read(0, left, top, min(side, plane.size[0]), min(side, plane.size[1]))
            smoothed = cv2.GaussianBlur(pixels[..., 1].astype(np.float32), (0, 0), 1.5)
            energies[plane_index, window_index] = cv2.Laplacian(smoothed, cv2.CV_32F).var()
    return np.asarray(energies.sum(axis=1))


def measure_stained_fraction(reader: Reader) -> float:
    """Return the fraction of the image that is pink or purple, as H&E sections are."""
    stained_count = pixel_count = 0
    for _, _, block in _sample_blocks(reader):
        red, green, blue = np.moveaxis(cv2.blur(block, (4, 4)).astype(np.int16), 2, 0)
        is_stained = (red + blue - 2 * green > 8) & (np.minimum(red, blue) - green > -10)
        is_stained &= np.maximum(red, blue) > _MIN_STAIN_BRIGHTNESS
        stained_count += int(is_stained.sum())
        pixel_count += is_stained.size
    return stained_count / max(1, pixel_count)


def _sample_blocks(reader: Reader) -> Iterator[tuple[int, int, Pixels]]:
    """Yield x, y and pixels of a fixed random sample of the coarsest level's decodable blocks."""
    level = len(reader.levels) - 1
    width, height, _ = reader.levels[level]
    block_width, block_height = min(_BLOCK_SIDE, width), min(_BLOCK_SIDE, height)
    column_count = -(-width // block_width)
    block_count = column_count * -(-height // block_height)
    indices = np.random.default_rng(0).choice(block_count, min(block_count, _MAX_BLOCKS), False)
    for index in indices.tolist():
        x = min(index % column_count * block_width, width - block_width)
        y = min(index // column_count * block_height, height - block_height)
        try:
            block = reader.read(level, x, y, block_width, block_height)
        except Exception:  # noqa: BLE001  Damage is reported when the tiles are read.
            continue
        yield x, y, block


def _smooth_window(pixels: Pixels) -> Float32Array:
    """Average the green channel over small squares, which removes aliasing and defocus."""
    size = max(2, pixels.shape[1] // _SMOOTHING), max(2, pixels.shape[0] // _SMOOTHING)
    green = pixels[..., 1].astype(np.float32)
    return np.asarray(cv2.resize(green, size, interpolation=cv2.INTER_AREA), np.float32)


def _measure_texture(values: Float32Array) -> float:
    """Average the mixed second difference, to which straight edges and gradients add little."""
    return float(np.sqrt(np.abs(np.diff(np.diff(values, axis=0), axis=1))).mean() ** 2)

"""One focal plane of a TIFF at one resolution, decoded segment by segment.

A segment is a tile or a strip.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC

from gleason.arrays import Pixels
from gleason.slides.readers.base import (
    ColourSpaceError,
    LayoutError,
    Level,
    Reader,
    UnsupportedSlideError,
    flatten_alpha,
)
from gleason.slides.readers.content import Window, find_textured_windows
from gleason.slides.readers.ycbcr import convert_ycbcr_to_rgb, is_ycbcr

Samples = NDArray[Any]

_TILE_CACHE_BYTES = 64 << 20
_STRIP_CACHE_BYTES = 256 << 20
_MIN_CACHED_SEGMENTS = 3
_MAX_SEGMENT_BYTES = 1 << 30
_BIT_DEPTH_SAMPLE_COUNT = 16
_COLOUR_SAMPLE_COUNT = 4
_SAMPLES_PER_SEGMENT = 16_384
_AMBIGUOUS_JPEG2000 = COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.JPEG_2000_LOSSY
_LIBTIFF_COLOUR_SPACES = PHOTOMETRIC.PALETTE, PHOTOMETRIC.YCBCR, PHOTOMETRIC.SEPARATED
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class SegmentCache:
    """A thread-safe LRU cache of decoded segments, shared by all images of one file."""

    def __init__(self) -> None:
        self.file_lock = threading.Lock()
        self._lock = threading.Lock()
        self._segments: OrderedDict[Hashable, Samples] = OrderedDict()
        self._byte_count = 0

    def get_or_decode(
        self, key: Hashable, decode: Callable[[], Samples], max_bytes: int
    ) -> Samples:
        """Return the segment under `key`; on a miss, call `decode` and evict to `max_bytes`."""
        with self._lock:
            if key in self._segments:
                self._segments.move_to_end(key)
                return self._segments[key]
        segment = decode()
        with self._lock:
            if self._segments.setdefault(key, segment) is segment:
                self._byte_count += segment.nbytes
            while self._byte_count > max_bytes and len(self._segments) > _MIN_CACHED_SEGMENTS:
                self._byte_count -= self._segments.popitem(last=False)[1].nbytes
        return segment

    def clear(self) -> None:
        """Release every segment."""
        with self._lock:
            self._segments.clear()
            self._byte_count = 0


class TiffImage(Reader):
    """A single-level reader of one page, or of one page per channel.

    Args:
        pages: tifffile pages or frames, in RGB order if there are several.
        cache: The file's segment cache.
        depth_index: The plane to read from a page that has an ImageDepth.
    """

    def __init__(self, pages: Sequence[Any], cache: SegmentCache, depth_index: int = 0) -> None:
        self.pages = pages
        self.keyframe = keyframe = pages[0].keyframe
        self.levels = [Level(keyframe.imagewidth, keyframe.imagelength, 1.0)]
        self._cache = cache
        self._depth_index = depth_index
        self._segment_width = max(1, keyframe.tilewidth or keyframe.imagewidth)
        self._segment_height = max(1, keyframe.tilelength or keyframe.rowsperstrip)
        self._column_count = math.ceil(keyframe.imagewidth / self._segment_width)
        self._row_count = math.ceil(keyframe.imagelength / self._segment_height)
        self._cache_bytes = _TILE_CACHE_BYTES if keyframe.is_tiled else _STRIP_CACHE_BYTES

    @property
    def channel_count(self) -> int:
        return len(self.pages) * int(self.keyframe.samplesperpixel)

    @property
    def is_decodable(self) -> bool:
        """Whether the samples are 8- to 16-bit RGB, RGBA or grey."""
        keyframe = self.keyframe
        is_jpeg = keyframe.compression == COMPRESSION.JPEG
        return bool(
            keyframe.dtype in (np.uint8, np.uint16)
            and keyframe.bitspersample >= 8
            and self.channel_count in (1, 3, 4)
            and (
                keyframe.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)
                or (keyframe.photometric == PHOTOMETRIC.YCBCR and is_jpeg)
            )
        )

    @cached_property
    def bit_depth(self) -> int:
        """The bits that the samples use, measured on the largest and on evenly spaced segments.

        Cameras store 10 to 14 bits in 16-bit samples, and few writers record that.
        """
        if self.keyframe.dtype == np.uint8:
            return 8
        peak = 0.0
        for samples in self._sample_segments(_BIT_DEPTH_SAMPLE_COUNT):
            # The quantile ignores hot pixels.
            peak = max(peak, float(np.quantile(samples[..., :3], 0.995)))
        return max(8, int(0.98 * peak).bit_length())

    @cached_property
    def textured_windows(self) -> list[Window]:
        """Samples by which this image is compared with others."""
        return find_textured_windows(self)

    @cached_property
    def _is_ycbcr_jpeg2000(self) -> bool:
        """libvips stores YCbCr under a compression code that other writers use for RGB."""
        keyframe = self.keyframe
        if keyframe.compression not in _AMBIGUOUS_JPEG2000 or keyframe.shaped[-1] != 3:
            return False
        samples = [item.reshape(-1, 3) for item in self._sample_segments(_COLOUR_SAMPLE_COUNT)]
        return keyframe.dtype == np.uint8 and bool(samples) and is_ycbcr(np.concatenate(samples))

    def check_layout(self) -> None:
        """Check the segment table without decoding anything.

        Raises:
            LayoutError: A segment is too large to decode, or lies past the end of the file.
        """
        segment_bytes = math.prod(self.keyframe.chunks) * math.ceil(self.keyframe.bitspersample / 8)
        if segment_bytes > _MAX_SEGMENT_BYTES:
            raise LayoutError(
                f"one tile or strip decodes to {segment_bytes:,} bytes, and the limit is "
                f"{_MAX_SEGMENT_BYTES:,}. Convert the file with vips tiffsave --tile."
            )
        for page in self.pages:
            if np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
                raise LayoutError("the file is truncated. Copy it again.")

    def check_sample_format(self) -> None:
        """Check that the image can be converted to 8-bit RGB.

        Raises:
            UnsupportedSlideError: It cannot.
        """
        if not self.is_decodable:
            is_convertible = self.keyframe.photometric in _LIBTIFF_COLOUR_SPACES
            is_first_page = tuple(self.pages[0].treeindex) == (0,)
            raise (ColourSpaceError if is_convertible and is_first_page else UnsupportedSlideError)(
                f"not an RGB brightfield image of 8 to 16 bits (channels={self.channel_count}, "
                f"dtype={self.keyframe.dtype}, photometric={int(self.keyframe.photometric)}). "
                "Use the H&E scan."
            )

    def find_stored_bounds(self) -> tuple[int, int, int, int]:
        """Return x, y, width and height of the smallest box that holds every stored segment."""
        is_stored = np.asarray(self.pages[0].databytecounts) > 0
        if is_stored.all() or not is_stored.any():
            return 0, 0, *self.size
        rows, columns = np.divmod(np.flatnonzero(is_stored), self._column_count)
        rows %= self._row_count
        x, y = int(columns.min()) * self._segment_width, int(rows.min()) * self._segment_height
        right = min(self.size[0], (int(columns.max()) + 1) * self._segment_width)
        bottom = min(self.size[1], (int(rows.max()) + 1) * self._segment_height)
        return x, y, right - x, bottom - y

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        if self.keyframe.dtype == np.uint8:
            pixels = self.read_samples(x, y, width, height, fill_value=255)
        else:
            samples = self.read_samples(x, y, width, height, fill_value=65_535)
            pixels = np.minimum(samples >> (self.bit_depth - 8), 255).astype(np.uint8)
        if pixels.shape[2] == 3:
            return pixels
        return flatten_alpha(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))

    def read_samples(self, x: int, y: int, width: int, height: int, *, fill_value: int) -> Samples:
        """Return the stored (height, width, channels) values of a box inside the image.

        Segments that a sparse file omits read as `fill_value`.
        """
        planar_count, depth, _, _, interleaved_count = self.keyframe.shaped
        layer_count = math.ceil(depth / self.keyframe.tiledepth)
        layer, depth_offset = divmod(self._depth_index, self.keyframe.tiledepth)
        segment_width, segment_height = self._segment_width, self._segment_height
        shape = height, width, len(self.pages) * planar_count, interleaved_count
        samples = np.full(shape, fill_value, self.keyframe.dtype)
        for (channel, (page, plane)), row, column in product(
            enumerate(product(self.pages, range(planar_count))),
            range(y // segment_height, (y + height - 1) // segment_height + 1),
            range(x // segment_width, (x + width - 1) // segment_width + 1),
        ):
            index = ((plane * layer_count + layer) * self._row_count + row) * self._column_count
            if page.databytecounts[index + column]:
                segment = self._get_segment(page, index + column)[depth_offset]
                if self._is_ycbcr_jpeg2000:
                    segment = convert_ycbcr_to_rgb(segment)
                left, top = column * segment_width - x, row * segment_height - y
                source = segment[max(0, -top) : height - top, max(0, -left) : width - left]
                target = samples[max(0, top) :, max(0, left) :, channel]
                target[: source.shape[0], : source.shape[1]] = source
        return samples.reshape(height, width, -1)

    def _sample_segments(self, count: int) -> Iterator[Samples]:
        """Yield subsampled pixels of the `count` largest and `count` evenly spaced segments."""
        for page in self.pages:
            byte_counts = np.asarray(page.databytecounts)
            evenly_spaced = np.linspace(0, len(byte_counts) - 1, count).astype(int)
            largest = np.argsort(byte_counts, kind="stable")[-count:]
            for index in {*evenly_spaced.tolist(), *largest.tolist()}:
                try:
                    samples = self._get_segment(page, index)[0]
                except Exception:  # noqa: BLE001  Damage is reported when the tiles are read.
                    continue
                step = max(1, math.isqrt(samples.size // _SAMPLES_PER_SEGMENT))
                yield samples[::step, ::step]

    def _get_segment(self, page: Any, index: int) -> Samples:
        decode = partial(self._decode_segment, page, index)
        return self._cache.get_or_decode((id(page), index), decode, self._cache_bytes)

    def _decode_segment(self, page: Any, index: int) -> Samples:
        """Return (depth, height, width, interleaved samples)."""
        handle = page.parent.filehandle
        with self._cache.file_lock:
            handle.open()
            handle.seek(page.dataoffsets[index])
            data = handle.read(page.databytecounts[index])
        keyframe = self.keyframe
        if (
            keyframe.compression == COMPRESSION.JPEG
            and keyframe.bitspersample == 8
            and keyframe.shaped[-1] in (1, 3)
        ):
            return _decode_jpeg(data, page)[None]
        segment: Samples = keyframe.decode(data, index, jpegtables=page.jpegtables)[0]
        return segment


def _decode_jpeg(data: bytes, page: Any) -> Pixels:
    """Decode strictly: tifffile's decoder silently fills in a corrupt stream.

    TIFF stores the JPEG tables and colour space outside the stream, so they are reinserted.
    Single-sample streams are not colour-converted: Bio-Formats tags its R, G and B planes YCbCr.
    """
    is_rgb = page.keyframe.shaped[-1] == 3
    marker = _ADOBE_RGB_MARKER if is_rgb and page.keyframe.photometric == PHOTOMETRIC.RGB else b""
    stream = b"".join((data[:2], marker, (page.jpegtables or b"")[2:-2], data[2:]))
    return np.asarray(simplejpeg.decode_jpeg(stream, "RGB" if is_rgb else "GRAY", strict=True))


class TiffPyramid(Reader):
    """The images of one scene, by downsample.

    Attributes:
        images: One image for each of `levels`.
    """

    def __init__(self, image: TiffImage) -> None:
        self.images = [image]
        self.levels = image.levels

    def set_level(self, downsample: float, image: TiffImage) -> None:
        """Add or replace the level at `downsample`. Padding beyond level 0 is cropped."""
        width, height = (
            min(stored, math.ceil(full / downsample))
            for stored, full in zip(image.size, self.size, strict=True)
        )
        by_downsample = {
            level.downsample: (level, level_image)
            for level, level_image in zip(self.levels, self.images, strict=True)
        }
        by_downsample[downsample] = Level(width, height, downsample), image
        self.levels = [by_downsample[key][0] for key in sorted(by_downsample)]
        self.images = [by_downsample[key][1] for key in sorted(by_downsample)]

    def share_bit_depth(self) -> None:
        """Give all 16-bit levels one bit depth, so that they are equally bright."""
        deep_images = [image for image in self.images if image.keyframe.dtype == np.uint16]
        bit_depth = max((image.bit_depth for image in deep_images), default=8)
        for image in deep_images:
            image.bit_depth = bit_depth

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Pixels:
        return self.images[level].read(0, x, y, width, height)

"""gleason's feature files: one HDF5 file per slide, readable by tools that read TRIDENT's.

Format version 2 added the `unassessed_regions` dataset, the optional `augmented_features`
dataset, and the scenes and further quality fields of the `slide` attribute. They have empty
defaults when a version 1 file is read.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Pixels
from gleason.errors import FeatureError
from gleason.features.fingerprint import Fingerprint
from gleason.features.tileset import SlideRecord, TileLayout, TileSet
from gleason.files import write_bytes
from gleason.jpeg import decode_jpeg, encode_jpeg
from gleason.slides.tiling.mosaic_order import argsort_by_darkness

FORMAT_VERSION = 2
VERSION_KEY = "gleason_format"
AUGMENTED_KEY = "augmented_features"
TILE_JPEG_QUALITY = 95
OVERVIEW_JPEG_QUALITY = 90
MAX_VALUES = 1 << 32
# TRIDENT's convention: 20x is 0.5 um per pixel.
MPP_AT_1X = 10

_FEATURE_CHUNK_ROWS = 64
_SIGNATURE_BYTES = 4096


class UnsupportedFormatVersionError(FeatureError):
    """Raised when `gleason_format` exceeds `FORMAT_VERSION`. The file is not overwritten."""


@dataclass(frozen=True)
class FeatureHeader:
    """The metadata of a feature file, which decides whether it can be reused."""

    fingerprint: Fingerprint
    record: SlideRecord
    tile_count: int
    has_augmented_copy: bool = False


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception in the body to a `FeatureError` that names `path`."""
    try:
        yield
    except FeatureError:
        raise
    except Exception as error:  # HDF5, NumPy and PyTorch each raise several types.
        raise FeatureError(
            f"{path}: is damaged, or is not a feature file ({type(error).__name__}). "
            "Copy it again, or delete it and extract again."
        ) from error


def open_hdf5(path: Path) -> h5py.File:
    """Open a file for reading without a lock, which shared file systems often do not support.

    With the default driver, HDF5 would refuse a file that the caller has open with a lock.
    """
    return h5py.File(path, driver="stdio", locking=False)


def write_tiles(path: Path, tiles: TileSet, overview: Pixels) -> None:
    """Write a feature file atomically.

    It is built in memory, so that a full disk cannot leave HDF5 in an inconsistent state.

    Args:
        path: The `.h5` file.
        tiles: Tiles that gleason extracted, with their layout and record.
        overview: The slide's (H, W, 3) overview image.

    Raises:
        OutputError: The file cannot be written.
    """
    layout, record, fingerprint = tiles.layout, tiles.record, tiles.fingerprint
    assert layout and record and fingerprint.tile_mpp
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver="v108") as file:
        file.attrs[VERSION_KEY] = FORMAT_VERSION
        file.attrs["fingerprint"] = fingerprint.model_dump_json()
        file.attrs["slide"] = record.model_dump_json()
        if fingerprint.is_pixels:
            images = [_encode_image(tile, TILE_JPEG_QUALITY) for tile in tiles.values]
            _write_dataset(file, "jpeg", np.frombuffer(b"".join(images), np.uint8))
            _write_dataset(file, "jpeg_ends", np.cumsum(list(map(len, images)), dtype=np.int64))
        else:
            features = _write_dataset(file, "features", tiles.values, _FEATURE_CHUNK_ROWS)
            features.attrs.update(name=path.stem, encoder=fingerprint.encoder_label)
        if tiles.augmented_values is not None:
            _write_dataset(file, AUGMENTED_KEY, tiles.augmented_values, _FEATURE_CHUNK_ROWS)
        overview_jpeg = _encode_image(overview, OVERVIEW_JPEG_QUALITY)
        _write_dataset(file, "tissue", layout.tissue)
        _write_dataset(file, "unassessed_regions", tiles.unassessed_regions)
        _write_dataset(file, "overview", np.frombuffer(overview_jpeg, np.uint8))
        _write_dataset(file, "coords", layout.coords).attrs.update(
            name=path.stem,
            side=layout.side,
            patch_size=fingerprint.tile_size,
            patch_size_level0=round(layout.side),
            patch_level=0,
            level0_magnification=MPP_AT_1X / record.mpp,
            target_magnification=MPP_AT_1X / fingerprint.tile_mpp,
            overlap=0,
            level0_width=record.size[0],
            level0_height=record.size[1],
        )
    write_bytes(path, buffer.getbuffer())


def _write_dataset(
    file: h5py.File, name: str, values: Any, chunk_rows: int | None = None
) -> h5py.Dataset:
    """Write a dataset with a checksum. An empty one cannot have the chunks that this needs."""
    if not values.size:
        return file.create_dataset(name, data=values)
    chunks = (min(chunk_rows or len(values), len(values)), *values.shape[1:])
    return file.create_dataset(name, data=values, chunks=chunks, fletcher32=True)


def _encode_image(pixels: Pixels, quality: int) -> bytes:
    return encode_jpeg(pixels, quality=quality, subsampling="4:4:4")


def has_gleason_signature(path: Path) -> bool:
    """Return whether the first bytes of a possibly damaged file show that gleason wrote it."""
    with path.open("rb") as file:
        return VERSION_KEY.encode() in file.read(_SIGNATURE_BYTES)


def read_header(path: Path) -> FeatureHeader | None:
    """Read the header of the file at `path`; None if another tool wrote it.

    Raises:
        FeatureError: The file is missing or damaged, or has a later format version.
    """
    with translate_read_errors(path), open_hdf5(path) as file:
        return parse_header(file)


def parse_header(file: h5py.File) -> FeatureHeader | None:
    """Parse the header of an open file, as `read_header` does."""
    version = file.attrs.get(VERSION_KEY)
    if version is None:
        return None
    if version > FORMAT_VERSION:
        raise UnsupportedFormatVersionError(
            f"{file.filename}: has format version {version}, written by a later gleason; this "
            f"release reads up to version {FORMAT_VERSION}. Upgrade gleason."
        )
    return FeatureHeader(
        fingerprint=Fingerprint.model_validate_json(file.attrs["fingerprint"]),
        record=SlideRecord.model_validate_json(file.attrs["slide"]),
        tile_count=len(file["coords"]),
        has_augmented_copy=AUGMENTED_KEY in file,
    )


def parse_tiles(file: h5py.File, header: FeatureHeader) -> TileSet:
    """Read the tiles of an open file with `header`. Pixels are sorted darkest tile first."""
    coords = file["coords"]
    layout = TileLayout(read_array(coords), float(coords.attrs["side"]), read_array(file["tissue"]))
    if header.fingerprint.is_pixels:
        encoded = np.split(read_array(file["jpeg"]), read_array(file["jpeg_ends"]))[:-1]
        images = [decode_jpeg(data.tobytes()) for data in encoded]
        order = argsort_by_darkness(images)
        values, layout = np.array([images[i] for i in order], np.uint8), layout.select_tiles(order)
    else:
        values = read_array(file["features"])
    has_regions = file.attrs[VERSION_KEY] >= 2
    regions = read_array(file["unassessed_regions"]) if has_regions else np.zeros((0, 5), np.int32)
    return TileSet(values, header.fingerprint, layout, header.record, unassessed_regions=regions)


def read_array(dataset: h5py.Dataset) -> NDArray[Any]:
    """Read a whole dataset.

    Raises:
        FeatureError: It has more than `MAX_VALUES` values.
    """
    if dataset.size > MAX_VALUES:
        raise FeatureError(
            f"{dataset.file.filename}: holds {dataset.size:,} values; the limit is {MAX_VALUES:,}."
        )
    return np.asarray(dataset[()])


def read_overview(path: Path) -> Pixels:
    """Read the slide's (H, W, 3) overview image from gleason's feature file at `path`.

    Raises:
        FeatureError: The file is damaged.
    """
    with translate_read_errors(path), open_hdf5(path) as file:
        return decode_jpeg(read_array(file["overview"]).tobytes())

"""HDF5 feature files of other tools: TRIDENT, STAMP, CLAM, and files laid out like CLAM's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Int64Array
from gleason.errors import FeatureError
from gleason.features.fingerprint import Fingerprint
from gleason.features.io.store import MPP_AT_1X, open_hdf5, read_array
from gleason.features.tileset import TileLayout, TileSet

# CLAM and TRIDENT keep the coordinates of tiles here, beside their directories of features.
PATCHES_DIRECTORY_NAME = "patches"


def read_foreign_tiles(file: h5py.File) -> TileSet:
    """Read an open HDF5 file that gleason did not write.

    Raises:
        FeatureError: It has no dataset of features.
    """
    if "feats" in file:
        return _read_stamp_tiles(file)
    if "features" not in file:
        raise FeatureError(
            f"{file.filename}: has no `features` or `feats` dataset. Pass the directory of tile "
            "features."
        )
    features = remove_batch_axis(read_array(file["features"]))
    if "coords" not in file or not features.size:
        return TileSet(features, Fingerprint())
    coords, attributes = _read_coords(file), file["coords"].attrs
    if "patch_size_level0" not in attributes:
        return TileSet(features, Fingerprint(), _build_clam_layout(Path(file.filename), coords))
    fingerprint = Fingerprint(
        tool="TRIDENT",
        encoder=file["features"].attrs.get("encoder"),
        tile_mpp=MPP_AT_1X / float(attributes["target_magnification"]),
        tile_size=int(attributes["patch_size"]),
        tile_overlap=int(attributes.get("overlap", 0)),
    )
    return TileSet(features, fingerprint, _build_trident_layout(coords, attributes))


def find_trident_layout(path: Path, tile_count: int) -> TileLayout | None:
    """Read the layout of TRIDENT's `.pt` file at `path` from its `patches` directory.

    Returns:
        None unless that directory has coordinates for exactly `tile_count` tiles.
    """
    patches_path = path.parent.parent / PATCHES_DIRECTORY_NAME / f"{path.stem}_patches.h5"
    if not patches_path.is_file():
        return None
    with open_hdf5(patches_path) as file:
        coords, attributes = _read_coords(file), file["coords"].attrs
        if len(coords) != tile_count or "patch_size_level0" not in attributes:
            return None
        return _build_trident_layout(coords, attributes)


def remove_batch_axis(values: NDArray[Any]) -> NDArray[Any]:
    """Convert the shape (1, N, K) to (N, K), and return any other array unchanged."""
    return values[0] if values.ndim == 3 and len(values) == 1 else values


def _read_coords(file: h5py.File) -> Int64Array:
    coords = remove_batch_axis(read_array(file["coords"]))
    if not np.isfinite(coords).all():
        raise FeatureError(f"{file.filename}: `coords` contains NaN or infinity. Extract it again.")
    return np.asarray(np.rint(coords), np.int64)


def _build_trident_layout(coords: Int64Array, attributes: Mapping[str, Any]) -> TileLayout:
    """TRIDENT records `overlap` in pixels at the target magnification."""
    side = float(attributes["patch_size_level0"])
    overlap = side * float(attributes.get("overlap", 0)) / float(attributes["patch_size"])
    return TileLayout(coords, side, overlap=overlap)


def _read_stamp_tiles(file: h5py.File) -> TileSet:
    features, attributes = read_array(file["feats"]), file.attrs
    encoder = attributes.get("extractor")
    # STAMP 2.0 calls it `tile_size`, and does not record the size in pixels.
    microns = attributes.get("tile_size_um", attributes.get("tile_size"))
    if attributes.get("unit") not in ("um", b"um") or microns is None:
        return TileSet(features, Fingerprint(tool="STAMP", encoder=encoder))
    pixels = int(attributes.get("tile_size_px", 0))
    fingerprint = Fingerprint(
        tool="STAMP",
        encoder=encoder,
        tile_mpp=round(float(microns) / pixels, 6) if pixels else None,
        tile_size=pixels or None,
        tile_microns=None if pixels else float(microns),
    )
    layout = TileLayout(_read_coords(file), float(microns), in_microns=True)
    return TileSet(features, fingerprint, layout)


def _build_clam_layout(path: Path, coords: Int64Array) -> TileLayout | None:
    """CLAM records the tile size only in `patches`. Without it, tiles are taken not to overlap."""
    stride, patches_path = _infer_stride(coords), path.parent.parent / PATCHES_DIRECTORY_NAME
    if (patches_path / path.name).is_file():
        with open_hdf5(patches_path / path.name) as file:
            attributes = file["coords"].attrs
            if attributes["patch_level"] == 0:
                side = float(attributes["patch_size"])
                return TileLayout(coords, side, overlap=max(0.0, side - (stride or side)))
    return TileLayout(coords, stride) if stride else None


def _infer_stride(coords: Int64Array) -> float | None:
    """Return the most frequent distance between consecutive tiles of one row or column."""
    offsets = np.abs(np.diff(coords, axis=0))
    axis_aligned = offsets[(offsets == 0).sum(1) == 1]
    distances, counts = np.unique(axis_aligned.sum(1), return_counts=True)
    return float(distances[counts.argmax()]) if len(distances) else None

"""Discovery, reading and validation of feature files in any supported format."""

import logging
import math
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from gleason.arrays import Float32Array
from gleason.errors import FeatureError
from gleason.features.fingerprint import Fingerprint
from gleason.features.io.foreign import (
    PATCHES_DIRECTORY_NAME,
    find_trident_layout,
    read_foreign_tiles,
    remove_batch_axis,
)
from gleason.features.io.store import (
    AUGMENTED_KEY,
    open_hdf5,
    parse_header,
    parse_tiles,
    read_array,
    translate_read_errors,
)
from gleason.features.tileset import TileSet
from gleason.files import LOCK_NAME
from gleason.formatting import format_truncated_list
from gleason.ids import FEATURE_SUFFIXES, SLIDE_SUFFIXES, parse_slide_id
from gleason.slides.discovery import list_visible_files
from gleason.slides.tiling.config import MAX_TILES

logger = logging.getLogger(__name__)

# A table's rounded scale, such as 0.5 for 0.486, does not contradict the slide's own.
SLIDE_MPP_TOLERANCE = 0.1


def find_feature_files(paths: Iterable[Path], without: Container[str] = ()) -> dict[str, Path]:
    """Find the feature file of each slide.

    The search of a directory skips the caches of `train` and `grade`. If it finds slides, it
    also skips the output directories of `extract`, which may outlive a removed slide.

    Args:
        paths: Feature files, or directories to search.
        without: The ids of slides to leave out.

    Returns:
        The paths by slide id, sorted. Of a `.h5` and a `.pt` file, the `.h5` is used.

    Raises:
        FeatureError: A path does not exist, or two files have the same slide id.
    """
    files = [file for path in paths for file in _list_feature_files(path)]
    path_by_slide: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: file.suffix.lower() != ".h5"):
        slide_id = parse_slide_id(file.name)
        if slide_id in without:
            continue
        first = path_by_slide.setdefault(slide_id, file)
        is_pt_copy = (first.suffix.lower(), file.suffix.lower()) == (".h5", ".pt")
        if first != file and not is_pt_copy and first.resolve() != file.resolve():
            raise FeatureError(
                f"{first} and {file} are both slide '{slide_id}'. Pass the directory of only one."
            )
    return dict(sorted(path_by_slide.items()))


def _list_feature_files(path: Path) -> list[Path]:
    if not path.exists():
        raise FeatureError(f"{path}: no such file or directory. Check the path.")
    if not path.is_dir():
        return [path] if path.suffix.lower() in FEATURE_SUFFIXES else []
    all_files = list(list_visible_files(path))
    files = [file for file in all_files if file.suffix.lower() in FEATURE_SUFFIXES]
    subdirectories = {file.parent for file in files} - {path}
    skipped = {child for child in subdirectories if child.name == PATCHES_DIRECTORY_NAME}
    if any(file.name.lower().endswith(SLIDE_SUFFIXES) for file in all_files):
        outputs = sorted(child for child in subdirectories if (child / LOCK_NAME).exists())
        if outputs:
            logger.info("Skipping gleason's own features in %s.", format_truncated_list(outputs))
        skipped.update(outputs)
    return [file for file in files if file.parent not in skipped]


def read_tiles(path: Path, slide_mpp: float | None = None) -> TileSet:
    """Read and validate a feature file.

    Args:
        path: A `.h5`, `.pt` or `.npy` file.
        slide_mpp: The slide's level-0 scale, if the user supplied it. It gives another tool's
            tiles their size in millimetres.

    Raises:
        FeatureError: The file is damaged or invalid, or gleason extracted it at another scale
            than `slide_mpp`.
    """
    if slide_mpp is not None and not 0 < slide_mpp < math.inf:
        raise FeatureError(f"{path}: the slide's mpp must be a positive number; got {slide_mpp}.")
    with translate_read_errors(path):
        tiles = _read_file(path)
        if not tiles.fingerprint.is_pixels:
            tiles = validate_tiles(path, tiles)
    if not tiles.record:
        return replace(tiles, slide_mpp=slide_mpp)
    if slide_mpp and not math.isclose(slide_mpp, tiles.record.mpp, rel_tol=SLIDE_MPP_TOLERANCE):
        raise FeatureError(
            f"{path}: was extracted with a slide mpp of {tiles.record.mpp:g}, but the slide's mpp "
            f"is given as {slide_mpp:g}. Extract it again with that value."
        )
    return tiles


def read_augmented_values(path: Path, tiles: TileSet) -> Float32Array | None:
    """Read the features of the augmented copies of `tiles`, which were read from `path`.

    Returns:
        An array of the shape of `tiles.values`, or None if the file has no augmented copy.

    Raises:
        FeatureError: The copy is damaged or invalid.
    """
    if not tiles.record:
        return None
    with translate_read_errors(path), open_hdf5(path) as file:
        if AUGMENTED_KEY not in file:
            return None
        values = read_array(file[AUGMENTED_KEY])
    if values.shape != tiles.values.shape:
        raise FeatureError(
            f"{path}: expected {AUGMENTED_KEY} of shape {tiles.values.shape}, got {values.shape}. "
            "Extract the features again."
        )
    return validate_tiles(path, replace(tiles, values=values)).values


def _read_file(path: Path) -> TileSet:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        # Memory mapping checks the header's shape against the file size before allocating.
        values = np.load(path, mmap_mode="c", allow_pickle=False)
        return TileSet(remove_batch_axis(values), Fingerprint())
    if suffix == ".pt":
        from gleason.features.io.torch_file import read_torch_array

        values = remove_batch_axis(read_torch_array(path))
        return TileSet(values, Fingerprint(), find_trident_layout(path, len(values)))
    with open_hdf5(path) as file:
        header = parse_header(file)
        return parse_tiles(file, header) if header else read_foreign_tiles(file)


def validate_tiles(subject: str | Path, tiles: TileSet) -> TileSet:
    """Validate features and their layout.

    Args:
        subject: What the error message calls the features, such as their file.
        tiles: Features of any numeric type.

    Returns:
        `tiles` with contiguous float32 values.

    Raises:
        FeatureError: The shape, the type, a value or the layout is invalid.
    """
    values, layout = tiles.values, tiles.layout
    if not values.size:
        return replace(tiles, values=np.zeros((0, 0), np.float32))
    if values.ndim != 2 or values.dtype.kind not in "fiu":
        problem = f"expected numbers of shape (tiles, features), got {values.dtype} {values.shape}"
    elif len(values) > MAX_TILES:
        problem = f"holds {len(values):,} tiles, and the limit is {MAX_TILES:,}"
    elif layout and layout.coords.shape != (len(values), 2):
        problem = f"expected coordinates of shape ({len(values)}, 2), got {layout.coords.shape}"
    elif layout and not (layout.side > 0 and 0 < layout.stride < math.inf):
        problem = f"has an invalid tile size ({layout.side:g}) or overlap ({layout.overlap:g})"
    else:
        values = np.array(values, np.float32, order="C", copy=isinstance(values, np.memmap) or None)
        if np.isfinite(values).all():
            return replace(tiles, values=values)
        problem = "holds NaN or infinite features"
    raise FeatureError(f"{subject}: {problem}. Extract the features again.")

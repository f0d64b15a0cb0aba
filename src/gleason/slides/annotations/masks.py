"""A pathologist's annotation of a slide, from a PANDA-style mask or QuPath's GeoJSON."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float32Array, Int64Array, Mask
from gleason.errors import SlideError
from gleason.slides.annotations.classes import TissueClass, classify_name, is_ignored_name
from gleason.slides.annotations.geojson import Polygon, rasterise_polygons, read_polygons
from gleason.slides.annotations.mask_image import sample_mask_image
from gleason.slides.annotations.paths import (
    GEOJSON_SUFFIXES,
    assign_scene_files,
    index_annotation_files,
)
from gleason.slides.box_coverage import compute_box_coverage
from gleason.slides.discovery import list_visible_files
from gleason.slides.scene import Scene

MaskCoding = Literal["radboud", "karolinska"]
ClassMap = NDArray[np.uint8]

_CLASSES_BY_MASK_VALUE = {
    "radboud": (
        *(TissueClass.UNMARKED, TissueClass.BENIGN, TissueClass.BENIGN),
        *(TissueClass.PATTERN3, TissueClass.PATTERN4, TissueClass.PATTERN5),
    ),
    "karolinska": (TissueClass.UNMARKED, TissueClass.BENIGN, TissueClass.CANCER),
}
_SAMPLES_PER_TILE_SIDE = 16
_MAX_SAMPLES = 64_000_000


def find_masks(directory: Path) -> dict[str, Path]:
    """Map slide ids to `<id>_mask.tiff` or `<id>.geojson` files below `directory`.

    Raises:
        SlideError: `directory` does not exist, or two files annotate one slide.
    """
    if not directory.is_dir():
        raise SlideError(f"--masks {directory}: no such directory. Check the path.")
    return index_annotation_files(list_visible_files(directory), include_images=True)


def compute_mask_fractions(
    path: Path,
    coords: Int64Array,
    side: float,
    *,
    slide_size: tuple[int, int],
    scenes: Sequence[Scene],
    coding: MaskCoding | None,
    grade: int | None = None,
) -> Float32Array:
    """Compute the fraction of each tile that each tissue class covers.

    Args:
        path: The slide's mask or GeoJSON file, or one of its per-scene files.
        coords: (N, 2) top-left x, y of the tiles, in level-0 pixels.
        side: Side of a tile, in level-0 pixels.
        slide_size: Width and height of the level-0 canvas.
        scenes: The slide's scenes.
        coding: The meaning of a mask image's values; None infers it.
        grade: The slide's ISUP grade, which helps to infer the coding.

    Returns:
        (N, 5): benign, patterns 3, 4 and 5, and cancer of no stated pattern.

    Raises:
        SlideError: The annotation is unreadable, ambiguous or does not fit the slide.
    """
    downsample = max(
        1, side / _SAMPLES_PER_TILE_SIDE, math.sqrt(math.prod(slide_size) / _MAX_SAMPLES)
    )
    class_map = _read_class_map(path, downsample, slide_size, scenes, coding, grade)
    x, y = coords.T / downsample
    fractions = [
        compute_box_coverage(class_map == tissue_class, x, y, side / downsample)
        for tissue_class in TissueClass
        if tissue_class != TissueClass.UNMARKED
    ]
    return np.stack(fractions, axis=1).astype(np.float32)


def read_cancer_mask(
    path: Path,
    downsample: float,
    *,
    slide_size: tuple[int, int],
    scenes: Sequence[Scene],
    coding: MaskCoding | None,
    grade: int | None = None,
) -> Mask:
    """Return where cancer is annotated, on the whole canvas at `downsample`.

    The other arguments and the errors are those of `compute_mask_fractions`.
    """
    return _read_class_map(path, downsample, slide_size, scenes, coding, grade) > TissueClass.BENIGN


def _read_class_map(
    path: Path,
    downsample: float,
    slide_size: tuple[int, int],
    scenes: Sequence[Scene],
    coding: MaskCoding | None,
    grade: int | None,
) -> ClassMap:
    values = np.zeros([math.ceil(side / downsample) for side in slide_size[::-1]], np.uint8)
    outlines = []
    for index, file in assign_scene_files(path, len(scenes)).items():
        if file.suffix.lower() in GEOJSON_SUFFIXES:
            outlines.append((scenes[index], read_polygons(file, scenes[index])))
        else:
            canvas_size = slide_size if len(scenes) == 1 else None
            sample_mask_image(values, file, downsample, scenes[index], canvas_size)
    class_map = _decode_mask_values(path.name, values, coding, grade)
    names = {polygon.name for _, polygons in outlines for polygon in polygons}
    classes = {name: classify_name(name) for name in names}
    if classes and not any(classes.values()):
        raise SlideError(
            f"{path.name}: no annotation has a known class. "
            "Classify the outlines as Benign, Gleason 3, Gleason 4, Gleason 5 or Tumor."
        )
    for scene, polygons in outlines:
        _rasterise_classes(class_map, polygons, classes, downsample, scene)
    return class_map


def _decode_mask_values(
    name: str, values: NDArray[np.uint8], coding: MaskCoding | None, grade: int | None
) -> ClassMap:
    max_value = int(values.max())
    if not max_value:
        return values
    # The codings differ only on 2. A cancer label cannot resolve that, as masks miss cancers.
    if coding is None and max_value == 2 and grade != 0:
        raise SlideError(
            f"{name}: mask value 2 is benign in Radboud's coding and cancer in Karolinska's. "
            "Add a centre or data_provider column that says radboud or karolinska."
        )
    coding = coding or "radboud"
    classes = _CLASSES_BY_MASK_VALUE[coding]
    if max_value >= len(classes):
        raise SlideError(
            f"{name}: the mask holds the value {max_value}, but {coding.title()} masks hold 0 to "
            f"{len(classes) - 1}. Check the file and the slide's centre."
        )
    return np.array(classes, np.uint8)[values]


def _rasterise_classes(
    class_map: ClassMap,
    polygons: Sequence[Polygon],
    classes: dict[str, TissueClass],
    downsample: float,
    scene: Scene,
) -> None:
    """Fill larger polygons first, so that a nested one takes precedence.

    An unknown class erases benign, because it may be a lesion, but does not erase cancer.
    """
    filled = [(polygon, int(classes[polygon.name])) for polygon in polygons]
    filled.sort(key=lambda item: (-item[0].area, item[1] != TissueClass.BENIGN))
    known = [
        (polygon, value) for polygon, value in filled if value or is_ignored_name(polygon.name)
    ]
    rasterise_polygons(class_map, known, downsample, scene)
    if len(known) < len(filled):
        is_unknown = np.zeros_like(class_map)
        unknown = ((polygon, int(not value)) for polygon, value in filled)
        rasterise_polygons(is_unknown, unknown, downsample, scene)
        class_map[(class_map == TissueClass.BENIGN) & is_unknown.view(np.bool_)] = 0

"""Reading QuPath's GeoJSON annotations."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float64Array, Mask
from gleason.errors import SlideError
from gleason.slides.annotations.classes import is_ignored_name
from gleason.slides.annotations.paths import assign_scene_files
from gleason.slides.scene import Scene

MAX_BYTES = 200 << 20

_MAX_COORDINATE = 1e7
_SUBPIXEL_BITS = 4
_REMEDY = "Export the annotations from QuPath with File > Export objects as GeoJSON."
# Objects that an algorithm made. QuPath before 0.3 stores the Java class name as the id.
_DETECTION_TYPES = {
    *("tile", "detection", "cell"),
    *("pathtileobject", "pathdetectionobject", "pathcellobject"),
}
_PARSE_ERRORS = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError


@dataclass(frozen=True)
class Polygon:
    """An annotation's polygon.

    Attributes:
        name: Its class, or else the annotation's name. A derived class is joined with ": ".
        rings: (N, 2) x, y in level-0 canvas pixels: the exterior, then the holes.
    """

    name: str
    rings: tuple[Float64Array, ...]

    @property
    def area(self) -> float:
        """The area of the exterior ring."""
        return cv2.contourArea(self.rings[0].astype(np.float32))


def read_polygons(path: Path, scene: Scene) -> list[Polygon]:
    """Read the annotations' polygons. Points, lines, tiles, cells and detections are ignored.

    Args:
        path: A GeoJSON file in the coordinates of QuPath's image of `scene`.
        scene: The scene that the file annotates.

    Returns:
        The polygons, in canvas pixels.

    Raises:
        SlideError: The file is unreadable, invalid or too large, or holds only detections.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SlideError(f"{path.name}: the file exceeds {MAX_BYTES >> 20} MB. {_REMEDY}")
        objects = list(_iterate_polygons(json.loads(path.read_bytes()), ""))
        polygons = [
            Polygon(name, tuple(scene.convert_from_qupath(_parse_ring(ring)) for ring in rings))
            for name, rings in objects
            if name is not None and rings
        ]
    except OSError as error:
        raise SlideError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except _PARSE_ERRORS as error:
        raise SlideError(f"{path.name}: the file is not valid GeoJSON. {_REMEDY}") from error
    if not polygons and any(name is None for name, _ in objects):
        raise SlideError(
            f"{path.name}: the file holds tile or detection objects but no annotation. {_REMEDY}"
        )
    return polygons


def read_region_mask(
    path: Path, scenes: Sequence[Scene], shape: tuple[int, int], downsample: float
) -> Mask:
    """Rasterise everything that is annotated, less the `Ignore*` class.

    Args:
        path: The slide's GeoJSON file, or one of its per-scene files.
        scenes: The slide's scenes. A scene without a file is included whole.
        shape: Height and width of the result, which covers the canvas.
        downsample: Level-0 pixels per pixel of the result.

    Returns:
        True inside the region.

    Raises:
        SlideError: A file is invalid or misnamed, or the region is empty.
    """
    files = assign_scene_files(path, len(scenes))
    canvas = np.zeros(shape, np.uint8)
    for index, scene in enumerate(scenes):
        polygons = read_polygons(files[index], scene) if index in files else []
        excluded = [(polygon, 0) for polygon in polygons if is_ignored_name(polygon.name)]
        included = [(polygon, 1) for polygon in polygons if not is_ignored_name(polygon.name)]
        if index not in files or (excluded and not included):
            canvas[get_scene_slices(scene, downsample)] = 1
        rasterise_polygons(canvas, included + excluded, downsample, scene)
    if not canvas.any():
        raise SlideError(
            f"{path.name}: it outlines no part of the slide. Check that it belongs to this slide."
        )
    return canvas.view(np.bool_)


def rasterise_polygons(
    canvas: NDArray[np.uint8],
    polygons: Iterable[tuple[Polygon, int]],
    downsample: float,
    scene: Scene,
) -> None:
    """Fill polygons in order. Holes keep the previous values.

    Args:
        canvas: The whole canvas, modified in place.
        polygons: Each polygon with its fill value.
        downsample: Level-0 pixels per pixel of `canvas`.
        scene: The scene to which the polygons are clipped.
    """
    rows, columns = get_scene_slices(scene, downsample)
    target, offset = canvas[rows, columns], np.add((columns.start, rows.start), 0.5)
    for polygon, value in polygons if target.size else ():
        rings = [
            np.rint((ring / downsample - offset) * 2**_SUBPIXEL_BITS).astype(np.int32)
            for ring in polygon.rings
        ]
        cv2.fillPoly(target, rings, (value,), shift=_SUBPIXEL_BITS)


def get_scene_slices(scene: Scene, downsample: float) -> tuple[slice, slice]:
    """Return the rows and columns that `scene` covers on a canvas at `downsample`."""
    rows, columns = (
        slice(max(0, int(start / downsample)), math.ceil((start + length) / downsample))
        for start, length in ((scene.y, scene.height), (scene.x, scene.width))
    )
    return rows, columns


def _iterate_polygons(node: Any, name: str | None) -> Iterator[tuple[str | None, Any]]:
    """Yield the name and rings of each polygon. A detection's name is None."""
    if isinstance(node, list):  # Older QuPath versions write a bare list of features.
        for child in node:
            yield from _iterate_polygons(child, name)
        return
    match node["type"]:
        case "FeatureCollection":
            yield from _iterate_polygons(node["features"], name)
        case "Feature":
            properties = node.get("properties") or {}
            object_type = properties.get("objectType") or properties.get("object_type")
            object_type = str(object_type or node.get("id")).lower()
            if object_type != "root":
                name = None if object_type in _DETECTION_TYPES else _get_class_name(properties)
                yield from _iterate_polygons(node["geometry"] or [], name)
            yield from _iterate_polygons(properties.get("childObjects") or [], "")
        case "GeometryCollection":
            yield from _iterate_polygons(node["geometries"], name)
        case "MultiPolygon":
            yield from ((name, rings) for rings in node["coordinates"])
        case "Polygon":
            yield name, node["coordinates"]
        case "Point" | "MultiPoint" | "LineString" | "MultiLineString":
            pass
        case _:
            raise ValueError("unknown GeoJSON type")


def _get_class_name(properties: Any) -> str:
    match properties.get("classification"):
        case {"names": [*names]} | [*names] if names:
            return ": ".join(names)
        case {"name": str(name)} | str(name):
            return name
    return str(properties.get("name") or "")


def _parse_ring(points: Any) -> Float64Array:
    ring = np.array(points, np.float64)
    if ring.ndim != 2 or ring.shape[1] < 2 or not (np.abs(ring) < _MAX_COORDINATE).all():
        raise ValueError("a ring must be a list of finite x, y points")
    return ring[:, :2]

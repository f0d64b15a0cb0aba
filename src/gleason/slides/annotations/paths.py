"""Names of annotation files: `<id>.geojson`, `<id>_mask.tiff` and `<id>.scene2.geojson`."""

import re
from collections.abc import Iterable
from pathlib import Path

from gleason.errors import SlideError
from gleason.ids import parse_slide_id
from gleason.slides.discovery import MASK_SUFFIX_PATTERN

GEOJSON_SUFFIXES = (".geojson", ".json")
MASK_IMAGE_SUFFIXES = (".tif", ".tiff", ".png")

_SCENE_PATTERN = re.compile(r"(.+)\.scene([1-9]\d{0,3})", re.IGNORECASE)


def build_scene_path(path: Path, scene_index: int, scene_count: int) -> Path:
    """Return `path` for a single-scene slide, else `<stem>.scene<scene_index + 1><suffix>`."""
    return path if scene_count == 1 else path.with_stem(f"{path.stem}.scene{scene_index + 1}")


def index_annotation_files(files: Iterable[Path], *, include_images: bool) -> dict[str, Path]:
    """Map each slide id to its annotation file.

    Args:
        files: Candidate files; those that are not annotations are ignored.
        include_images: Whether mask images count, as well as GeoJSON.

    Returns:
        One path per slide. For per-scene files it is the first; `list_scene_files` gives all.

    Raises:
        SlideError: Two files annotate the same slide or scene.
    """
    by_slide: dict[str, dict[int | None, Path]] = {}
    for file in files:
        parsed = _parse_file_name(file)
        if not parsed or not (include_images or file.suffix.lower() in GEOJSON_SUFFIXES):
            continue
        slide_id, scene_index = parsed
        by_scene = by_slide.setdefault(slide_id, {})
        for other_index, other in by_scene.items():
            if None in (other_index, scene_index) or other_index == scene_index:
                raise SlideError(f"{other} and {file} both annotate slide '{slide_id}'. Keep one.")
            if other.parent != file.parent:
                raise SlideError(
                    f"{other} and {file} annotate scenes of slide '{slide_id}'. "
                    "Move them into one directory."
                )
        by_scene[scene_index] = file
    return {slide_id: min(by_scene.values()) for slide_id, by_scene in by_slide.items()}


def list_scene_files(path: Path) -> list[Path]:
    """Return `path` and the files beside it that annotate the slide's other scenes, sorted."""
    parsed = _parse_file_name(path)
    if not parsed or parsed[1] is None:
        return [path]
    return sorted(
        file
        for file in path.parent.iterdir()
        if (other := _parse_file_name(file)) and other[0] == parsed[0] and other[1] is not None
    )


def assign_scene_files(path: Path, scene_count: int) -> dict[int, Path]:
    """Map scene indices to the annotation files of one slide.

    Args:
        path: Any of the slide's annotation files.
        scene_count: The number of scenes in the slide.

    Returns:
        The file of each scene that has one.

    Raises:
        SlideError: A file names no scene of a multi-scene slide, or one that does not exist.
    """
    by_scene = {}
    for file in list_scene_files(path):
        slide_id, scene_index = _parse_file_name(file) or (file.stem, None)
        if scene_index is None and scene_count > 1:
            suffix = (
                ".geojson" if file.suffix.lower() in GEOJSON_SUFFIXES else f"_mask{file.suffix}"
            )
            raise SlideError(
                f"{file.name}: the slide has {scene_count} scenes, and the file name does not say "
                f"which one it annotates. Name the files {slide_id}.scene1{suffix} to "
                f"{slide_id}.scene{scene_count}{suffix}, in the order of the scenes in the slide."
            )
        if (scene_index or 0) >= scene_count:
            raise SlideError(
                f"{file.name}: the slide's last scene is scene {scene_count}. Scenes are numbered "
                "from 1, without the label and overview images. Rename the file."
            )
        by_scene[scene_index or 0] = file
    return by_scene


def _parse_file_name(file: Path) -> tuple[str, int | None] | None:
    """Return the slide id and the scene index, or None if `file` is not an annotation."""
    suffix = file.suffix.lower()
    if suffix in GEOJSON_SUFFIXES:
        name = parse_slide_id(file.stem)
    elif suffix in MASK_IMAGE_SUFFIXES and MASK_SUFFIX_PATTERN.search(parse_slide_id(file.name)):
        name = parse_slide_id(file.name)
    else:
        return None
    name = MASK_SUFFIX_PATTERN.sub("", name)
    if match := _SCENE_PATTERN.fullmatch(name):
        return parse_slide_id(match[1]), int(match[2]) - 1
    return name, None

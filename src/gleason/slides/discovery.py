"""Finding the slides among files and directories."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gleason.errors import SlideError
from gleason.files import LOCK_NAME, MANIFEST_NAME
from gleason.ids import SLIDE_SUFFIXES, parse_slide_id

MASK_SUFFIX_PATTERN = re.compile(r"[_.-]mask$", re.IGNORECASE)

_SYSTEM_DIRECTORIES = {
    *("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found")
}
# The subdirectories of an output directory in which the verbs write.
_OUTPUT_SUBDIRECTORIES = {"overlays", "reports", "figures", "features", "checkpoints"}
_DERIVED_MODALITIES = ("SR", "SEG", "ANN", "KO", "PR")
_VMS_FILE_PATTERN = re.compile(rb"(?m)^\w*(?:File|Image)[^=\n]*=([^/\\\r\n\0]+)")


@dataclass(frozen=True)
class SlideSource:
    """A slide's files, and what the user specified about it.

    Attributes:
        slide_id: The file name without its slide suffix.
        path: The file to open.
        files: Every file of the slide, starting with `path`.
        mpp: The user's microns per pixel, which override the file's.
        region: A GeoJSON file that limits the area to read.
        warnings: Lower-case clauses on how the slide was requested, for its result row.
    """

    slide_id: str
    path: Path
    files: tuple[Path, ...]
    mpp: float | None = None
    region: Path | None = None
    warnings: tuple[str, ...] = ()


def find_slides(paths: Iterable[Path]) -> list[SlideSource]:
    """Find the slides in files and directories.

    Args:
        paths: Files, and directories to search recursively.

    Returns:
        The slides, sorted by id.

    Raises:
        SlideError: A path is missing or cannot be listed, or two slides have one id.
    """
    found = (file for path in paths for file in _list_slide_files(Path(path)))
    files = {(file.resolve(), file.name): file for file in found}.values()
    dicom_files = {file for file in files if file.suffix.lower() == ".dcm"}
    sources = [_build_source(file) for file in files if file not in dicom_files]
    companions = {companion for source in sources for companion in source.files[1:]}
    sources = [source for source in sources if source.path not in companions]
    by_id: dict[str, SlideSource] = {}
    for source in (*sources, *_group_dicom_series(dicom_files)):
        first = by_id.setdefault(source.slide_id, source)
        if first is not source:
            raise SlideError(
                f"{first.path} and {source.path} are both slide '{source.slide_id}'. "
                "Rename one, or pass only one."
            )
    return [by_id[slide_id] for slide_id in sorted(by_id)]


def list_visible_files(directory: Path) -> Iterator[Path]:
    """Yield the files below `directory`, following links.

    Hidden files, system directories, and the overlays, reports and caches of any gleason output
    directory are skipped. `directory` itself is never skipped.

    Raises:
        SlideError: A directory cannot be listed.
    """
    visited = set()
    for root, subdirectories, names in os.walk(
        directory, onerror=_raise_listing_error, followlinks=True
    ):
        real_root = os.path.realpath(root)
        if real_root in visited:
            subdirectories.clear()
            continue
        visited.add(real_root)
        is_output = LOCK_NAME in names or MANIFEST_NAME in names
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if name[0] != "."
            and name not in _SYSTEM_DIRECTORIES
            and not (is_output and name in _OUTPUT_SUBDIRECTORIES)
        )
        yield from (Path(root, name) for name in sorted(names) if name[0] != ".")


def _raise_listing_error(error: OSError) -> None:
    raise SlideError(f"{error.filename}: cannot be listed ({error.strerror}).") from error


def _list_slide_files(path: Path) -> Iterable[Path]:
    if not os.path.lexists(path):
        raise SlideError(f"{path}: no such file or directory. Check the path.")
    if not path.is_dir():
        return filter(_is_slide_file, [path])
    # A shell pattern such as `slides/*` names the output subdirectories themselves.
    is_output = any((path.parent / name).exists() for name in (LOCK_NAME, MANIFEST_NAME))
    files = filter(_is_slide_file, list_visible_files(path))
    if is_output and path.name in _OUTPUT_SUBDIRECTORIES:
        return (file for file in files if file.suffix not in (".jpg", ".png"))
    return files


def _is_slide_file(file: Path) -> bool:
    return (
        file.name.lower().endswith(SLIDE_SUFFIXES)
        and not file.name.startswith(".")
        and not MASK_SUFFIX_PATTERN.search(parse_slide_id(file.name))
    )


def _build_source(file: Path) -> SlideSource:
    return SlideSource(parse_slide_id(file.name), file, (file, *_list_companion_files(file)))


def _list_companion_files(file: Path) -> Iterable[Path]:
    """List the files that hold the pixels of a slide whose main file is only an index."""
    suffix = file.suffix.lower()
    if suffix == ".mrxs" and file.with_suffix("").is_dir():
        return list_visible_files(file.with_suffix(""))
    if suffix in (".vms", ".vmu") and os.access(file, os.R_OK):
        names = _VMS_FILE_PATTERN.findall(file.read_bytes())
        return filter(Path.is_file, (file.parent / os.fsdecode(name) for name in names))
    return ()


def _group_dicom_series(requested_files: set[Path]) -> Iterator[SlideSource]:
    """Name a series after its directory if it is alone there, else after its first file."""
    for directory in sorted({file.parent for file in requested_files}):
        files_by_series: dict[str, list[Path]] = defaultdict(list)
        slide_files = sorted(filter(_is_slide_file, directory.iterdir()))
        for file in [file for file in slide_files if file.suffix.lower() == ".dcm"]:
            if (series_uid := _read_series_uid(file)) is None:
                slide_files.remove(file)
            else:
                files_by_series[series_uid].append(file)
        for files in files_by_series.values():
            if not requested_files.isdisjoint(files):
                is_alone = len(files) == len(slide_files)
                name = directory.resolve().name if is_alone else files[0].name
                yield SlideSource(parse_slide_id(name), files[0], tuple(files))


def _read_series_uid(file: Path) -> str | None:
    """Return None for a report, segmentation or annotation, which accompanies a slide."""
    import pydicom

    try:
        tags = ["Modality", "SeriesInstanceUID"]
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=tags)
        is_derived = header.get("Modality") in _DERIVED_MODALITIES
        return None if is_derived else str(header.SeriesInstanceUID)
    except Exception:  # noqa: BLE001  A damaged file is its own series, and fails when opened.
        return str(file)

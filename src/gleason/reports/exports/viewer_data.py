"""The per-slide files that the viewer reads: viewer.json and viewer.npz."""

import io
import json
import os
import zlib
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from pydantic import TypeAdapter

from gleason.errors import OutputError, SlideError
from gleason.files import compute_file_digest, write_bytes, write_json
from gleason.reports import paths
from gleason.reports.figures.hotspots import Hotspot
from gleason.reports.pages import wording
from gleason.results import ModelCard, SlideGrade, TileMaps
from gleason.slides.discovery import SlideSource


@dataclass(frozen=True, kw_only=True)
class GradedFile:
    """A slide's files at the time of grading. The field names are stored.

    Attributes:
        path: The absolute path of the file to open.
        files: The absolute paths of all files of the slide.
        digest: The result of `compute_file_digest(files)`.
        mpp: The user's override of the slide's scale.
        folder: The absolute path of the directory that held viewer.json.
    """

    path: str
    files: list[str]
    digest: str
    mpp: float | None
    folder: str

    def get_candidate_sources(self, slide_id: str, slide_directory: Path) -> list[SlideSource]:
        """Return the slide at its recorded path, then at that path relative to `slide_directory`.

        The second candidate finds a slide that was moved together with its results.
        """
        recorded = [Path(path) for path in (self.path, *self.files)]
        candidates = [recorded]
        if Path(self.folder).anchor == recorded[0].anchor:
            base = slide_directory.resolve()
            candidates.append(
                [(base / os.path.relpath(path, self.folder)).resolve() for path in recorded]
            )
        return [SlideSource(slide_id, path, tuple(files), self.mpp) for path, *files in candidates]


@dataclass(frozen=True, kw_only=True)
class SlideViewerData:
    """The contents of viewer.json. `file` is None for a result from a feature file."""

    grade: SlideGrade
    model: str
    coverage: float
    caveats: list[str]
    file: GradedFile | None
    spots: list[Hotspot]


def format_model_name(card: ModelCard) -> str:
    """Return the name under which results and corrections record the model."""
    return f"{card.method} {card.digest}"


def write_viewer_data(
    slide_directory: Path,
    grade: SlideGrade,
    card: ModelCard,
    source: SlideSource | None,
    hotspots: list[Hotspot],
) -> None:
    """Write viewer.json into `slide_directory`. `source` is None for a feature file."""
    data = SlideViewerData(
        grade=grade,
        model=format_model_name(card),
        coverage=card.coverage,
        caveats=wording.get_model_caveats(card),
        file=_describe_file(source, slide_directory) if source else None,
        spots=hotspots,
    )
    write_json(slide_directory / paths.VIEWER_DATA, asdict(data))


def read_viewer_data(slide_directory: Path) -> SlideViewerData:
    """Read the viewer.json in `slide_directory`.

    Raises:
        OutputError: The file is missing or damaged.
    """
    path = slide_directory / paths.VIEWER_DATA
    try:
        return _get_adapter().validate_python(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise _build_damage_error(path) from error


def find_unchanged_source(sources: tuple[SlideSource, ...], digest: str) -> SlideSource:
    """Return the first of `sources` whose files have the content `digest`.

    Raises:
        SlideError: Each of `sources` is missing, unreadable or changed.
    """
    message = f"{sources[0].path} has moved or cannot be read. Restore it, or grade it again."
    for source in sources:
        try:
            if compute_file_digest(source.files) == digest:
                return source
        except OSError:
            continue
        message = f"{source.path} has changed since it was graded. Grade it again."
    raise SlideError(message)


def write_maps(path: Path, maps: TileMaps) -> None:
    """Write `maps` to the .npz file `path`."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **maps.to_arrays())
    write_bytes(path, buffer.getvalue())


def read_maps(path: Path) -> TileMaps:
    """Read the file that `write_maps` wrote.

    Raises:
        OutputError: The file is missing or damaged.
    """
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return TileMaps.from_arrays(arrays)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
        raise _build_damage_error(path) from error


@cache
def _get_adapter() -> TypeAdapter[SlideViewerData]:
    return TypeAdapter(SlideViewerData)


def _build_damage_error(path: Path) -> OutputError:
    return OutputError(f"{path}: is missing or damaged. Grade this slide again with --overwrite.")


def _describe_file(source: SlideSource, slide_directory: Path) -> GradedFile | None:
    try:
        digest = compute_file_digest(source.files)
    except OSError:
        return None
    return GradedFile(
        path=str(source.path.absolute()),
        files=[str(file.absolute()) for file in source.files],
        digest=digest,
        mpp=source.mpp,
        folder=str(paths.get_published_path(slide_directory).resolve()),
    )

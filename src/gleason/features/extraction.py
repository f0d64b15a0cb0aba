"""A directory of feature files, which caches the extraction of each slide."""

import csv
import hashlib
import logging
import os
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gleason.cohort.sources import add_source_warnings
from gleason.errors import FeatureError, OutputError, SlideError
from gleason.features.extractor import Extractor
from gleason.features.fingerprint import Fingerprint
from gleason.features.io.loading import read_tiles
from gleason.features.io.store import (
    FeatureHeader,
    UnsupportedFormatVersionError,
    has_gleason_signature,
    read_header,
    write_tiles,
)
from gleason.features.tileset import SlideProvenance, TileSet
from gleason.files import compute_file_digest, unescape_formula
from gleason.runtime.progress import ProgressCallback
from gleason.runtime.resources import WorkerResources
from gleason.slides.annotations.paths import list_scene_files
from gleason.slides.discovery import SlideSource
from gleason.slides.tiling.config import TISSUE_VERSION

logger = logging.getLogger(__name__)

SLIDES_FILE_NAME = "slides.csv"
STALE_SUFFIX = ".stale"


class FeatureDirectory:
    """A directory with one `<slide_id>.h5` per slide, all with the fingerprint of `extractor`."""

    def __init__(self, path: Path, extractor: Extractor) -> None:
        self.path, self.extractor, self.fingerprint = path, extractor, extractor.fingerprint

    def check_fingerprint(self) -> None:
        """Raise `OutputError` if the directory holds features with another fingerprint."""
        existing = read_directory_fingerprint(self.path)
        if existing and (difference := self.fingerprint.describe_difference(existing)):
            raise OutputError(
                f"{self.path}: holds features with other settings ({difference}). "
                "Use the same settings, or choose another --out."
            )

    def get_feature_path(self, source: SlideSource) -> Path:
        """Return the path of the feature file of `source`, which may not exist yet."""
        return self.path / f"{source.slide_id}.h5"

    def find_cached_header(self, source: SlideSource) -> FeatureHeader | None:
        """Return the header of the file of `source` if it is up to date, and otherwise None.

        Raises:
            OutputError: A file that must not be overwritten has that file's name.
        """
        header = self._read_existing_header(source)
        with suppress(SlideError):  # `extract` reports it.
            if header and header.record.origin == compute_provenance(source):
                return header if header.has_augmented_copy or not self.extractor.augments else None
        return None

    def extract(
        self, source: SlideSource, resources: WorkerResources, report_progress: ProgressCallback
    ) -> FeatureHeader:
        """Extract a slide's features and write its file.

        Earlier features of other content, scale or region are first renamed to `<file>.stale`,
        so that they are not used if the extraction fails.

        Args:
            source: The slide.
            resources: The device and the number of threads to use.
            report_progress: Receives the completed fraction.

        Returns:
            The header of the file.

        Raises:
            SlideError: The slide cannot be used.
            OutputError: The file cannot be written, or must not be overwritten.
        """
        path = self.get_feature_path(source)
        stale_path = path.with_name(path.name + STALE_SUFFIX)
        previous = self._read_existing_header(source)
        provenance = None
        try:
            provenance = compute_provenance(source)
        finally:
            if previous and not _has_same_inputs(previous.record.origin, provenance):
                path.replace(stale_path)
        tiles, overview = self.extractor.encode_slide(
            source, provenance, resources, report_progress
        )
        if not previous and path.exists() and not has_gleason_signature(path):
            kept_path = path.replace(path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.damaged"))
            logger.warning("%s is unreadable, and is kept as %s.", path, kept_path.name)
        write_tiles(path, tiles, overview)
        stale_path.unlink(missing_ok=True)
        assert tiles.record
        return FeatureHeader(
            self.fingerprint, tiles.record, len(tiles.values), self.extractor.augments
        )

    def load_tiles(
        self, source: SlideSource, resources: WorkerResources, report_progress: ProgressCallback
    ) -> TileSet:
        """Return a slide's tiles, calling `extract` first unless they are cached.

        The result's quality includes the warnings of `source`, which are not stored.
        """
        if not self.find_cached_header(source):
            self.extract(source, resources, report_progress)
        tiles = read_tiles(self.get_feature_path(source))
        assert tiles.record
        quality = add_source_warnings(tiles.record.quality, source)
        return replace(tiles, record=tiles.record.model_copy(update={"quality": quality}))

    def _read_existing_header(self, source: SlideSource) -> FeatureHeader | None:
        """Return None if the file is missing, or is a damaged file of gleason's."""
        path = self.get_feature_path(source)
        try:
            header = read_header(path)
        except UnsupportedFormatVersionError as error:
            raise OutputError(str(error)) from error
        except FeatureError as error:
            if not path.exists() or self._is_own_file(path, source.slide_id):
                return None
            raise OutputError(
                f"{path}: already exists, and is not a feature file that gleason wrote. "
                "Move it, or choose another --out."
            ) from error
        if not header or header.fingerprint.describe_difference(self.fingerprint):
            raise OutputError(f"{path}: holds other features. Move it, or choose another --out.")
        return header

    def _is_own_file(self, path: Path, slide_id: str) -> bool:
        """Decide whether gleason wrote the unreadable file at `path`."""
        try:
            return (
                has_gleason_signature(path)
                or self.path.name == self.fingerprint.digest  # The cache of `train` or `grade`.
                or read_slide_rows(self.path).get(slide_id, {}).get("status", "failed") != "failed"
            )
        except OSError:
            return False


def read_slide_rows(directory: Path) -> dict[str, dict[str, str]]:
    """Read the rows of `directory/slides.csv` by slide id; empty if there is no such file."""
    try:
        with (directory / SLIDES_FILE_NAME).open(
            newline="", encoding="utf-8", errors="replace"
        ) as file:
            rows = [
                {column: unescape_formula(cell) for column, cell in row.items() if column}
                for row in csv.DictReader(file, restval="")
            ]
    except FileNotFoundError:
        return {}
    return {row["slide_id"]: row for row in rows if "slide_id" in row}


def read_directory_fingerprint(directory: Path) -> Fingerprint | None:
    """Return the fingerprint of the first readable `.h5` file in `directory`, if there is one."""
    for path in directory.glob("[!.]*.h5"):
        with suppress(FeatureError):
            header = read_header(path)
            return header.fingerprint if header else Fingerprint()
    return None


def has_augmented_copies(directory: Path) -> bool:
    """Return whether the first of gleason's files in `directory` holds an augmented copy."""
    for path in directory.glob("[!.]*.h5"):
        with suppress(FeatureError):
            if header := read_header(path):
                return header.has_augmented_copy
    return False


def compute_provenance(source: SlideSource) -> SlideProvenance:
    """Compute the provenance that features extracted from `source` now would have.

    Raises:
        SlideError: A file of the slide, or its region file, cannot be read.
    """
    try:
        return SlideProvenance(
            content=compute_file_digest(source.files),
            modified=max(file.stat().st_mtime_ns for file in source.files),
            slide_mpp=source.mpp,
            region=_compute_region_digest(source.region) if source.region else None,
            tissue_version=TISSUE_VERSION,
        )
    except OSError as error:
        raise SlideError(f"{error.filename}: cannot be read ({error.strerror}).") from error


def _compute_region_digest(path: Path) -> str:
    """Include the file names, which select the scene that each file limits."""
    digest = hashlib.sha256()
    for file in list_scene_files(path):
        digest.update(os.fsencode(file.name) + file.read_bytes())
    return digest.hexdigest()


def _has_same_inputs(previous: SlideProvenance, current: SlideProvenance | None) -> bool:
    """A new timestamp or tissue version leaves features usable until they are replaced."""
    fields = {"content", "slide_mpp", "region"}
    return current is not None and previous.model_dump(include=fields) == current.model_dump(
        include=fields
    )

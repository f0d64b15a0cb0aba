"""One validating pass over a cohort's feature files, before any training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gleason.cohort.labels import Label
from gleason.cohort.splits.duplicates import find_duplicates
from gleason.errors import FeatureError, SlideError
from gleason.features.compatibility import check_feature_compatibility
from gleason.features.fingerprint import Fingerprint
from gleason.features.io.loading import read_augmented_values, read_tiles
from gleason.features.tileset import TileSet
from gleason.files import compute_file_digest
from gleason.inference.descriptor import SlideDescriptor, compute_descriptor
from gleason.inference.out_of_distribution import MAX_REFERENCE_SLIDES, REFERENCE_TILES_PER_SLIDE
from gleason.inference.postprocessing import check_stain
from gleason.results import SlideGrade
from gleason.runtime.progress import track_progress
from gleason.slides.annotations.paths import list_scene_files
from gleason.training.masks import SlideMask
from gleason.training.slide_cache import SlideCache


@dataclass(frozen=True, kw_only=True)
class SlideEntry:
    """A labelled slide whose feature file is valid.

    Attributes:
        label: The slide's label.
        path: The feature file.
        digest: The digest of the feature file, with a suffix if its augmented copy is used.
        cache: Stores arrays derived from the slide.
        mask: The slide's mask or annotation, if it has one.
        slide_mpp: The slide's resolution, if the user gave it.
        sharpness: The slide's `Quality.sharpness`, if it is known.
        has_augmented_copy: Whether the file holds an augmented copy that training may use.
    """

    label: Label
    path: Path
    digest: str
    cache: SlideCache
    mask: SlideMask | None = None
    slide_mpp: float | None = None
    sharpness: float | None = None
    has_augmented_copy: bool = False

    @property
    def grade_distribution(self) -> tuple[float, ...] | None:
        """The fraction of a panel's readers that gave each grade; None without a panel."""
        return self.label.grade_distribution

    def read_tiles(self) -> TileSet:
        """Read the feature file. Raises `FeatureError` if it has become unreadable."""
        return read_tiles(self.path, self.slide_mpp)


@dataclass(frozen=True, kw_only=True)
class DatasetManifest:
    """The result of `build_manifest`. Dictionaries are keyed by slide id.

    Attributes:
        entries: The usable slides.
        unusable: A failed or `no_tissue` result for each other slide.
        fingerprint: The fingerprint that all usable slides share.
        feature_dim: Their feature dimension.
        descriptors: Their descriptors for the out-of-distribution detector.
        content_digests: The digests of the slides from which they were extracted.
        duplicates: Sets of identical or near-identical slides.
    """

    entries: dict[str, SlideEntry]
    unusable: list[SlideGrade]
    fingerprint: Fingerprint
    feature_dim: int
    descriptors: dict[str, SlideDescriptor]
    content_digests: dict[str, str]
    duplicates: list[set[str]]


def build_manifest(
    labels: Sequence[Label],
    feature_paths: Mapping[str, Path],
    *,
    mask_paths: Mapping[str, Path],
    cache_directory: Path,
    slide_mpp: float | None = None,
    use_augmented_copies: bool = True,
) -> DatasetManifest:
    """Read and check the feature file of each labelled slide.

    Args:
        labels: The slides to check.
        feature_paths: Each slide's feature file.
        mask_paths: The masks of the slides that have one.
        cache_directory: The parent directory of the slides' caches.
        slide_mpp: The resolution of slides whose label gives none.
        use_augmented_copies: Whether to check and use the files' augmented copies.

    Returns:
        The manifest. A corrupt or empty file makes only its own slide unusable.

    Raises:
        FeatureError: No slide is usable, or the files' fingerprints or dimensions differ.
        SlideError: A mask cannot be used.
    """
    entries: dict[str, SlideEntry] = {}
    unusable, descriptors, content_digests, tissue_hashes = [], {}, {}, {}
    reference: TileSet | None = None
    sample_stride = max(1, len(labels) // MAX_REFERENCE_SLIDES)
    with track_progress("Checking the features", len(labels)) as report_progress:
        for index, label in enumerate(labels):
            slide_id, path = label.slide_id, feature_paths[label.slide_id]
            report_progress(index, slide_id)
            try:
                tiles = read_tiles(path)
                check_stain(slide_id, tiles)
                augmented = read_augmented_values(path, tiles) if use_augmented_copies else None
            except (FeatureError, SlideError) as error:
                unusable.append(SlideGrade(slide_id, "failed", str(error)))
                continue
            if not len(tiles.values):
                unusable.append(SlideGrade.create_no_tissue(slide_id, tiles.quality))
                continue
            if reference is None:
                reference, reference_path = tiles, path
            check_feature_compatibility(
                tiles,
                reference.fingerprint,
                reference.feature_dim,
                subject=f"{path}, compared with {reference_path.name}",
            )
            digest = compute_file_digest([path])
            cache = SlideCache(cache_directory / f"{digest}-{path.stat().st_mtime_ns}")
            entries[slide_id] = SlideEntry(
                label=label,
                path=path,
                digest=digest if augmented is None else f"{digest}-augmented",
                cache=cache,
                mask=_load_mask(mask_paths.get(slide_id), label, tiles, cache),
                slide_mpp=label.mpp or slide_mpp,
                sharpness=tiles.quality.sharpness if tiles.quality else None,
                has_augmented_copy=augmented is not None,
            )
            descriptor = compute_descriptor(
                tiles.values, tiles.layout.tissue if tiles.layout else None
            )
            tile_count = 0 if index % sample_stride else REFERENCE_TILES_PER_SLIDE
            descriptors[slide_id] = descriptor.limit_tiles(tile_count)
            content_digests[slide_id] = tiles.get_content_digest(path)
            if tiles.record and not label.patient:
                tissue_hashes[slide_id] = bytes.fromhex(tiles.record.tissue_hash)
    if reference is None:
        cause = f" {unusable[0].slide_id}: {unusable[0].message}" if unusable else ""
        raise FeatureError(f"No labelled slide has usable features.{cause}")
    centres = {label.slide_id: label.centre for label in labels}
    return DatasetManifest(
        entries=entries,
        unusable=unusable,
        fingerprint=reference.fingerprint,
        feature_dim=reference.feature_dim,
        descriptors=descriptors,
        content_digests=content_digests,
        duplicates=_find_copies(content_digests) + find_duplicates(tissue_hashes, centres),
    )


def _load_mask(
    path: Path | None, label: Label, tiles: TileSet, cache: SlideCache
) -> SlideMask | None:
    if path is None:
        return None
    digest = compute_file_digest(list_scene_files(path))
    mask = SlideMask(path=path, digest=digest, label=label, cache=cache)
    mask.compute_fractions(tiles)  # Raises now if the mask is invalid, and fills the cache.
    return mask


def _find_copies(content_digests: Mapping[str, str]) -> list[set[str]]:
    slides_by_digest = defaultdict(set)
    for slide_id, digest in content_digests.items():
        slides_by_digest[digest].add(slide_id)
    return [slides for slides in slides_by_digest.values() if len(slides) > 1]

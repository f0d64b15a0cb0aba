"""Reading a slide's tiles, with quality control of each tile."""

import statistics
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Mask, Pixels
from gleason.errors import SlideError
from gleason.quality import Quality
from gleason.slides.box_coverage import compute_box_coverage
from gleason.slides.readers.resampling import resize_image
from gleason.slides.recovery import read_with_recovery
from gleason.slides.segmentation.blur import (
    MAX_FOCUS_MPP,
    Focus,
    measure_focus,
    select_blurred_tiles,
)
from gleason.slides.segmentation.tissue import Tissue
from gleason.slides.slide import Slide
from gleason.slides.tiling.config import TilingConfig
from gleason.slides.tiling.grid import TilePlan, plan_tiles
from gleason.slides.tiling.unassessed import (
    UnassessedCause,
    UnassessedRegions,
    build_mask_regions,
    build_tile_regions,
)

MAX_UNREADABLE_FRACTION = 0.1
MAX_PROBED_TILES = 256
# A tile that is mostly glass has too little detail for the focus tests.
_MIN_FOCUS_TISSUE_FRACTION = 0.4
_MAX_TILE_DAMAGE_FRACTION = 0.6
_INK_CELL_UM = 32


@dataclass(frozen=True)
class Scan:
    """Result of reading a slide's tiles.

    Attributes:
        readable: (N,) mask that is false for the tiles that were skipped as damaged.
        quality: Areas and warnings for the whole slide.
        unassessed_regions: Boxes around unreadable, inked and blurred tissue.
    """

    readable: Mask
    quality: Quality
    unassessed_regions: UnassessedRegions


def scan_tiles(
    slide: Slide,
    tissue: Tissue,
    plan: TilePlan,
    consume: Callable[[int, Pixels], None],
    *,
    size: int | None,
    threads: int,
) -> Scan:
    """Read every tile of a plan.

    Args:
        slide: Open slide.
        tissue: The slide's segmentation.
        plan: Tiles to read.
        consume: Called with the index and pixels of each readable tile, on the reading thread.
        size: Side of the tiles passed to `consume`, in pixels. None keeps the stored resolution.
        threads: Number of reading threads.

    Returns:
        The readable tiles and the results of quality control.

    Raises:
        SlideError: If more than `MAX_UNREADABLE_FRACTION` of the tissue is unreadable.
    """
    reader = _TileReader(slide, tissue, plan)
    focus_reader = _read_sample(slide, tissue, plan, threads) if _is_coarse(plan) else reader

    def process_tile(index: int) -> None:
        if (pixels := reader.read_tile(index)) is not None:
            pixels = reader.correct_tile(index, pixels)
            consume(index, resize_image(pixels, (size, size)) if size else pixels)

    _run_in_threads(process_tile, len(plan), threads)
    damage_reader = max(focus_reader, reader, key=lambda each: each.unreadable_fraction)
    ink_cell_size = max(1, round(_INK_CELL_UM / tissue.mpp))
    regions = [
        damage_reader.build_regions(damage_reader.damage > 0, UnassessedCause.UNREADABLE),
        build_mask_regions(
            tissue.hidden, tissue.downsample, UnassessedCause.INK, cell_size=ink_cell_size
        ),
        focus_reader.build_regions(select_blurred_tiles(focus_reader.focus), UnassessedCause.BLUR),
    ]
    return Scan(
        readable=reader.damage < 1,
        quality=_build_quality(slide, tissue, focus_reader, damage_reader.unreadable_fraction),
        unassessed_regions=np.concatenate(regions),
    )


def probe_quality(slide: Slide, tissue: Tissue, plan: TilePlan, threads: int) -> Quality:
    """Estimate a slide's quality from at most `MAX_PROBED_TILES` tiles.

    Args:
        slide: Open slide.
        tissue: The slide's segmentation.
        plan: Tiles to sample. A plan too coarse for the focus tests is replaced with a finer one.
        threads: Number of reading threads.

    Returns:
        The sample's results, scaled to the whole slide.

    Raises:
        SlideError: If more than `MAX_UNREADABLE_FRACTION` of the sample is unreadable.
    """
    reader = _read_sample(slide, tissue, plan, threads)
    return _build_quality(slide, tissue, reader, reader.unreadable_fraction)


class _TileReader:
    """Reads the tiles of a plan, and records the damaged fraction and the focus of each."""

    def __init__(self, slide: Slide, tissue: Tissue, plan: TilePlan) -> None:
        self._slide, self._tissue, self._plan = slide, tissue, plan
        stored_size = plan.side / slide.get_downsample(plan.side / plan.tiling.size)
        self._size = min(round(stored_size), 4 * plan.tiling.size)
        self._downsample = plan.side / self._size
        x, y = plan.coords.T / tissue.downsample
        side = plan.side / tissue.downsample
        self._has_blanked_pixels = compute_box_coverage(tissue.blanked, x, y, side) > 0
        self._shows_focus = (plan.tissue >= _MIN_FOCUS_TISSUE_FRACTION) & (not _is_coarse(plan))
        self.focus = np.full(len(plan), Focus.UNMEASURED, np.uint8)
        self.damage = np.zeros(len(plan))
        self._sharpness = np.zeros(len(plan))

    @property
    def unreadable_fraction(self) -> float:
        return self._average_over_tissue(self.damage)

    @property
    def blurred_fraction(self) -> float:
        return self._average_over_tissue(select_blurred_tiles(self.focus), self._shows_focus)

    @property
    def median_sharpness(self) -> float | None:
        measured = self._sharpness[self.focus != Focus.UNMEASURED]
        return statistics.median(measured.tolist()) if len(measured) else None

    def read_tile(self, index: int) -> Pixels | None:
        """Return a tile with its damaged parts white, or None if most of it is damaged."""
        x, y = self._plan.coords[index].tolist()
        pixels, damaged = read_with_recovery(self._slide, x, y, self._downsample, (self._size,) * 2)
        if damaged.any():
            self._record_damage(index, damaged.mean())
        elif self._shows_focus[index]:
            measurement = measure_focus(pixels, self._plan.tiling.microns)
            self.focus[index], self._sharpness[index] = measurement
        return pixels if self.damage[index] < 1 else None

    def correct_tile(self, index: int, pixels: Pixels) -> Pixels:
        """Return a tile with a tint of the glass removed, and its blanked pixels white."""
        if self._tissue.glass.is_tinted:
            pixels = self._tissue.glass.balance_white(pixels)
        if not self._has_blanked_pixels[index]:
            return pixels
        x, y = self._plan.coords[index].tolist()
        blanked = self._tissue.blanked
        centres = (np.arange(self._size) + 0.5) * self._downsample
        rows, columns = (
            np.clip((start + centres) // self._tissue.downsample, 0, length - 1).astype(np.intp)
            for start, length in zip((y, x), blanked.shape, strict=True)
        )
        return np.where(blanked[np.ix_(rows, columns)][..., None], np.uint8(255), pixels)

    def build_regions(self, selected: Mask, cause: UnassessedCause) -> UnassessedRegions:
        return build_tile_regions(self._plan.coords[selected], self._plan.side, cause)

    def _record_damage(self, index: int, fraction: float) -> None:
        self.damage[index] = fraction if fraction < _MAX_TILE_DAMAGE_FRACTION else 1
        if self.unreadable_fraction > MAX_UNREADABLE_FRACTION:
            raise SlideError(
                f"{self._slide.name}: over {MAX_UNREADABLE_FRACTION:.0%} of the tissue is in "
                "damaged parts of the file. Copy or scan the slide again."
            )

    def _average_over_tissue(
        self, values: NDArray[np.float64 | np.bool_], included: Mask | bool = True
    ) -> float:
        weights = self._plan.tissue * included
        return float(np.average(values, weights=weights)) if weights.any() else 0.0


def _build_quality(
    slide: Slide, tissue: Tissue, focus_reader: _TileReader, unreadable_fraction: float
) -> Quality:
    tissue_mm2 = tissue.area_mm2
    return Quality(
        tissue_mm2=tissue_mm2,
        ink_mm2=tissue.hidden_mm2,
        blurred_mm2=tissue_mm2 * focus_reader.blurred_fraction,
        unreadable_mm2=tissue_mm2 * unreadable_fraction,
        warnings=(*slide.warnings, *tissue.warnings),
        pen_mm2=tissue.pen_mm2,
        sharpness=focus_reader.median_sharpness,
    )


def _is_coarse(plan: TilePlan) -> bool:
    return plan.tiling.mpp > MAX_FOCUS_MPP


def _read_sample(slide: Slide, tissue: Tissue, plan: TilePlan, threads: int) -> _TileReader:
    if _is_coarse(plan) and slide.mpp <= MAX_FOCUS_MPP:
        plan = plan_tiles(slide, tissue, TilingConfig(mpp=max(TilingConfig.mpp, slide.mpp)))
    sample = _sample_tiles(plan)
    reader = _TileReader(slide, tissue, sample)
    _run_in_threads(reader.read_tile, len(sample), threads)
    return reader


def _sample_tiles(plan: TilePlan) -> TilePlan:
    """Draw one tile from each of equal runs. A fixed stride could select a single column."""
    if len(plan) <= MAX_PROBED_TILES:
        return plan
    boundaries = np.arange(MAX_PROBED_TILES + 1) * len(plan) // MAX_PROBED_TILES
    indices = np.random.default_rng(0).integers(boundaries[:-1], boundaries[1:])
    return replace(plan, coords=plan.coords[indices], tissue=plan.tissue[indices])


def _run_in_threads(function: Callable[[int], object], count: int, threads: int) -> None:
    """Call `function` for each index below `count`. An error or Ctrl-C stops all threads."""
    indices = iter(range(count))
    index_lock, stop_event = threading.Lock(), threading.Event()

    def process_indices() -> None:
        try:
            while not stop_event.is_set():
                with index_lock:
                    index = next(indices, None)
                if index is None:
                    return
                function(index)
        finally:
            stop_event.set()

    with ThreadPoolExecutor(threads) as executor:
        try:
            for future in [executor.submit(process_indices) for _ in range(threads)]:
                future.result()
        finally:
            stop_event.set()

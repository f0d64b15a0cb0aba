"""Check the length measurements on the geometry of real biopsy masks.

    python benchmarks/measurements.py MASKS

MASKS is a directory of PNG masks at about 7.8 um per pixel in Radboud's coding: 1 stroma, 2 benign
epithelium, 3-5 Gleason patterns. Each is read as if a model had found exactly its tumour.
"""

import sys
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gleason.pathology.measurement import (
    MISMATCHED_SECTIONS_REASON,
    PatternAnalysis,
    analyse_patterns,
)
from gleason.pathology.specimen import check_specimen_geometry

TILE_PIXELS, TILE_MM = 16, 0.125
GAP_PIXELS = 128


def read_mask(path: Path) -> np.ndarray:
    """Read the first channel of a mask."""
    return np.atleast_3d(np.asarray(Image.open(path)))[..., 0]


def align_mask(mask: np.ndarray, offset_degrees: float = 0) -> np.ndarray:
    """Rotate `mask` until its principal axis is `offset_degrees` from horizontal, and crop it."""
    points = np.argwhere(mask)[:, ::-1]
    dx, dy = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    matrix = cv2.getRotationMatrix2D((0, 0), np.degrees(np.arctan2(dy, dx)) + offset_degrees, 1)
    rotated = points @ matrix[:, :2].T
    matrix[:, 2] = -rotated.min(0)
    size = np.ptp(rotated, axis=0).astype(int) + 1
    return cv2.warpAffine(mask, matrix, size.tolist(), flags=cv2.INTER_NEAREST)


def place_side_by_side(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Stack two aligned masks, centred, with about 1 mm of glass between them."""
    width = max(first.shape[1], second.shape[1])
    margins = [width - mask.shape[1] for mask in (first, second)]
    return np.vstack(
        [
            np.pad(mask, [(0, GAP_PIXELS), (margin // 2, margin - margin // 2)])
            for mask, margin in zip((first, second), margins, strict=True)
        ]
    )


def analyse_mask(mask: np.ndarray) -> tuple[PatternAnalysis, bool]:
    """Return the analysis of `mask`, and whether it is flagged as too wide for a biopsy.

    A tile is tumour if at least a quarter of its tissue is.
    """
    mask = np.pad(mask, [(0, -size % TILE_PIXELS) for size in mask.shape])
    size = mask.shape[1] // TILE_PIXELS, mask.shape[0] // TILE_PIXELS
    tissue, *tumour = (
        cv2.resize(pixels * np.uint8(255), size, interpolation=cv2.INTER_AREA) / 255
        for pixels in (mask > 0, mask == 3, mask == 4, mask == 5)
    )
    rows, columns = np.nonzero(tissue >= 0.1)
    fractions, patterns = tissue[rows, columns], np.stack(tumour, -1)[rows, columns]
    classes = np.where(patterns.sum(1) >= fractions / 4, patterns.argmax(1) + 1, 0)
    geometry = {"cells": np.c_[columns, rows], "tissue": fractions, "tile_mm": TILE_MM}
    analysis = analyse_patterns(
        np.eye(4)[classes], **geometry, grade=int(classes.any()), specimen="biopsy", minimum_area=1
    )
    return analysis, bool(check_specimen_geometry(**geometry, specimen="biopsy"))


def measure_pixels(mask: np.ndarray) -> list[float]:
    """Return tissue length, tumour length and pattern 4 % from pixels on a straight axis."""
    points, values = np.argwhere(mask), mask[mask > 0]
    axis = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    positions = points @ axis * TILE_MM / TILE_PIXELS
    steps = np.diff(np.sort(positions[values >= 3]))
    pattern4_percent = 100 * (values == 4).sum() / max(1, (values >= 3).sum())
    return [np.ptp(positions), steps[steps < 1].sum(), pattern4_percent]


def report_pixel_differences(masks: list[np.ndarray]) -> None:
    """Print tile minus pixel measurements over the masks that have tumour and one piece."""
    differences = []
    for mask in masks:
        result = analyse_mask(mask)[0].measurements
        if len(result.pieces) == 1 and result.tumour_mm:
            by_tile = [result.tissue_mm, result.tumour_mm, result.pattern4_percent]
            differences.append(np.subtract(by_tile, measure_pixels(mask)))
    for name, values in zip(
        ("tissue_mm", "tumour_mm", "pattern4_percent"), np.transpose(differences), strict=True
    ):
        print(
            f"{name}, {len(values)} masks: median absolute difference "
            f"{np.median(np.abs(values)):.2f}, range {values.min():+.2f} to {values.max():+.2f}"
        )


def report_layout(title: str, masks: list[np.ndarray]) -> None:
    """Print how many of `masks` lose a piece from their lengths, and how many are flagged."""
    counts = np.zeros(5, int)
    for mask in masks:
        analysis, is_wide = analyse_mask(mask)
        has_tumour = bool(analysis.measurements.tumour_mm)
        is_merged = any(not p.counted and p.tissue_mm >= 2 for p in analysis.measurements.pieces)
        is_flagged = MISMATCHED_SECTIONS_REASON in analysis.review_reasons
        is_merged &= has_tumour
        counts += [has_tumour, is_flagged, is_merged, is_merged and is_flagged, is_wide]
    print(
        f"{title}: {len(masks)} slides, {counts[0]} with tumour, {counts[1]} flagged as different "
        f"cores; {counts[2]} with tumour and a piece of 2 mm or more not counted, {counts[3]} of "
        f"them flagged; {counts[4]} flagged as too wide"
    )


def main(directory: Path) -> None:
    """Compare tiles with pixels, then count the flags for one core, two sections and two cores."""
    masks = [read_mask(path) for path in sorted(directory.glob("*.png"))]
    aligned = [align_mask(mask) for mask in masks]
    report_pixel_differences(masks)
    report_layout("As scanned", masks)
    report_layout(
        "Twice, 3 degrees apart",
        [place_side_by_side(a, align_mask(m, 3)) for a, m in zip(aligned, masks, strict=True)],
    )
    report_layout("Each pair", [place_side_by_side(*pair) for pair in combinations(aligned, 2)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))

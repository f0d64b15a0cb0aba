"""Finding near-identical slides, which would leak between folds under different ids.

A slide's hash is a small image of its tissue's darkness, aligned with the tissue's principal axes.
It is invariant to position, rotation, scale and stain intensity. It also omits the outline, which
is nearly the same for all needle cores.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from gleason.cohort.splits.groups import merge_sets
from gleason.slides.segmentation.tissue_hash import (
    HASH_HEIGHT,
    HASH_WIDTH,
    ImageArray,
    resize_by_area,
    warp_image,
)

_COARSE_SIZE = (16, 8)
_BLOCK_SIZE = 512
_MAX_CANDIDATES = 2
_MIN_COARSE_CORRELATION, _MIN_FINE_CORRELATION = 0.5, 0.6
_FLIP_AXES = ((), (-1,), (-2,), (-1, -2))


def find_duplicates(
    hashes: Mapping[str, bytes], centres: Mapping[str, str | None]
) -> list[set[str]]:
    """Return the sets of near-identical slides.

    Args:
        hashes: Each slide's `compute_tissue_hash`.
        centres: Each slide's centre. Slides of different centres are never compared.
    """
    slides_by_centre: dict[str | None, list[str]] = defaultdict(list)
    for slide in sorted(hashes):
        if len(hashes[slide]) == HASH_WIDTH * HASH_HEIGHT:
            slides_by_centre[centres.get(slide)].append(slide)

    def decode_hash(slide: str) -> ImageArray:
        values = np.frombuffer(hashes[slide], np.int8)
        return values.reshape(HASH_HEIGHT, HASH_WIDTH).astype(np.float32)

    pairs = []
    for slides in slides_by_centre.values():
        coarse = [_normalise_image(resize_by_area(decode_hash(s), _COARSE_SIZE)) for s in slides]
        for first, second, flip_axes in _find_candidates(np.stack(coarse)):
            flipped = np.flip(decode_hash(slides[second]), flip_axes)
            if _correlate_aligned(decode_hash(slides[first]), flipped) >= _MIN_FINE_CORRELATION:
                pairs.append((slides[first], slides[second]))
    return sorted(merge_sets(pairs), key=min) if pairs else []


def _normalise_image(image: ImageArray) -> ImageArray:
    return image / max(float(np.linalg.norm(image)), 1e-6)


def _find_candidates(coarse: ImageArray) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """Yield (index, index of a similar earlier image, the axes to flip to match it)."""
    vectors = coarse.reshape(len(coarse), -1)
    for start in range(0, len(vectors), _BLOCK_SIZE):
        block = coarse[start : start + _BLOCK_SIZE]
        flipped = np.stack([np.flip(block, axes) for axes in _FLIP_AXES], 1)
        scores = flipped.reshape(-1, vectors.shape[1]) @ vectors[: start + len(block)].T
        for index, by_flip in enumerate(scores.reshape(len(block), len(_FLIP_AXES), -1), start):
            best = by_flip[:, :index].max(0)
            similar = np.flatnonzero(best >= _MIN_COARSE_CORRELATION)
            for other in similar[np.argsort(-best[similar], kind="stable")[:_MAX_CANDIDATES]]:
                yield index, int(other), _FLIP_AXES[by_flip[:, other].argmax()]


def _correlate_aligned(first: ImageArray, second: ImageArray) -> float:
    """Correlate fine detail after affine alignment. Many slides share their low frequencies."""
    second, warp = np.ascontiguousarray(second), np.eye(2, 3, dtype=np.float32)
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
    mask = np.ones_like(first, np.uint8)
    try:
        cv2.findTransformECC(first, second, warp, cv2.MOTION_AFFINE, criteria, mask, 7)
    except cv2.error:  # The alignment did not converge.
        return 0.0
    aligned = warp_image(_filter_band_pass(second), warp, (HASH_WIDTH, HASH_HEIGHT))
    return float(np.vdot(_normalise_image(_filter_band_pass(first)), _normalise_image(aligned)))


def _filter_band_pass(image: ImageArray) -> ImageArray:
    return cv2.GaussianBlur(image, (0, 0), 0.7) - cv2.GaussianBlur(image, (0, 0), 2)

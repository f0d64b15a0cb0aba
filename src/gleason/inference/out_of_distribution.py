"""Detection of slides whose tissue differs from a model's training slides."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController

from gleason.arrays import Float32Array, Float64Array
from gleason.inference.descriptor import SlideDescriptor
from gleason.quality import fit_min_sharpness

FALSE_POSITIVE_RATE = 0.04
FOLD_COUNT = 10
MAX_COMPONENTS = 16
# Far fewer components than slides, so that no slide can be reconstructed from a shared model.
SLIDES_PER_COMPONENT = 6
MAX_SLIDES = 2000
MAX_TILE_COMPONENTS = 32
MIN_REFERENCE_TILES = 200
MAX_REFERENCE_SLIDES = 256
REFERENCE_TILES_PER_SLIDE = 16
TILE_FOLD_COUNT = 4
TILE_QUANTILE = 0.9
TILE_MARGIN = 1.1
# In a very uniform cohort, a shift can be an outlier and still be small next to the tiles' spread.
MIN_RELATIVE_SHIFT = 0.5
MIN_RELATIVE_SHIFT_WITH_TILE_TEST = 0.7
# A wrongly declared tile scale shifts the features little, but far beyond the threshold.
MAX_UNVERIFIED_DISTANCE_RATIO = 2.0
MIN_SLIDES_PER_GRADE = 5

_get_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class OutOfDistributionDetector:
    """A Gaussian over slides' mean features (probabilistic PCA), and a subspace of single tiles.

    It holds only cohort statistics. The field names are tensor keys in the model file.

    Attributes:
        centre: (D,) mean of the slides' means.
        spread: (D,) regularised standard deviation of the slides' means.
        axes: (K, D) principal components of the standardised means.
        variances: (K + 1,) variance along each component, then the residual variance.
        threshold: (1,) largest Mahalanobis distance that is in distribution.
        tile_spread: (D,) regularised standard deviation of single tiles.
        grade_centres: (G, D) mean of the slides of each grade that has enough of them.
        min_sharpness: (1,) lowest `Quality.sharpness` that is typical of the cohort.
        tile_axes: (L, D) principal components of tiles, standardised by `centre` and `tile_spread`.
        tile_threshold: (1,) largest median distance of a slide's tiles from those components.
    """

    centre: Float32Array
    spread: Float32Array
    axes: Float32Array
    variances: Float32Array
    threshold: Float32Array
    tile_spread: Float32Array
    grade_centres: Float32Array | None = None
    min_sharpness: Float32Array | None = None
    tile_axes: Float32Array | None = None
    tile_threshold: Float32Array | None = None

    @classmethod
    def fit(
        cls,
        descriptors: Sequence[SlideDescriptor],
        groups: Sequence[str],
        *,
        grades: Sequence[int] = (),
        sharpness: Iterable[float | None] = (),
    ) -> Self:
        """Fit a detector, with its threshold taken from held-out groups.

        Args:
            descriptors: One for each slide.
            groups: Each slide's patient or group.
            grades: Each slide's label, if it is known.
            sharpness: Each slide's `Quality.sharpness`, or None where it is unknown.

        Returns:
            The detector. With fewer than three slides, its threshold is infinite.
        """
        means = np.array([descriptor.mean for descriptor in descriptors], np.float32)
        variance = np.mean([descriptor.variance for descriptor in descriptors], 0, np.float32)
        grade_values, counts = np.unique(grades, return_counts=True)
        common_grades = grade_values[counts >= MIN_SLIDES_PER_GRADE]
        centres = [means[np.equal(grades, grade)].mean(0) for grade in common_grades]
        sample = np.random.default_rng(0).permutation(len(means))[:MAX_SLIDES]
        means, group_indices = means[sample], np.unique(groups, return_inverse=True)[1][sample]
        tile_spread = _compute_regularised_std(variance + means.var(0))
        detector = replace(
            cls._fit_gaussian(means),
            tile_spread=tile_spread,
            grade_centres=np.array(centres) if centres else None,
        )
        if (min_sharpness := fit_min_sharpness(sharpness)) is not None:
            detector = replace(detector, min_sharpness=np.array([min_sharpness], np.float32))
        detector = detector._fit_tile_subspace(descriptors, groups)
        if len(means) < 3:
            return detector
        has_groups = len(set(group_indices)) > 2
        folds = (group_indices if has_groups else np.arange(len(means))) % FOLD_COUNT
        distances = np.concatenate(
            [
                cls._fit_gaussian(means[folds != fold]).compute_distance(means[folds == fold])
                for fold in set(folds)
            ]
        )
        rank = math.ceil((len(means) + 1) * (1 - FALSE_POSITIVE_RATE))
        # A cohort with fewer slides than `rank` gets a margin beyond its farthest slide.
        threshold = np.sort(distances)[min(rank, len(means)) - 1] * max(1, rank / len(means))
        return replace(detector, threshold=np.array([threshold], np.float32))

    def _fit_tile_subspace(
        self, descriptors: Sequence[SlideDescriptor], groups: Sequence[str]
    ) -> Self:
        samples = [
            (descriptor.limit_tiles(REFERENCE_TILES_PER_SLIDE).tiles, group)
            for descriptor, group in zip(descriptors, groups, strict=True)
            if len(descriptor.tiles)
        ]
        samples = samples[:: max(1, math.ceil(len(samples) / MAX_REFERENCE_SLIDES))]
        tile_groups = [group for tiles, group in samples for _ in tiles]
        if len(tile_groups) < MIN_REFERENCE_TILES or len(set(tile_groups)) < TILE_FOLD_COUNT:
            return self
        tiles = np.concatenate([tiles for tiles, _ in samples])
        standardised = (tiles - self.centre) / self.tile_spread
        folds = np.unique(tile_groups, return_inverse=True)[1] % TILE_FOLD_COUNT
        count = min(MAX_TILE_COMPONENTS, tiles.shape[1] // 4)
        residuals = [
            _compute_residuals(
                standardised[folds == fold],
                _compute_principal_components(standardised[folds != fold], count),
            )
            for fold in range(TILE_FOLD_COUNT)
        ]
        threshold = TILE_MARGIN * np.quantile(np.concatenate(residuals), [TILE_QUANTILE])
        return replace(
            self,
            tile_axes=_compute_principal_components(standardised, count),
            tile_threshold=threshold.astype(np.float32),
        )

    @classmethod
    def _fit_gaussian(cls, means: Float32Array) -> Self:
        centre, spread = means.mean(0), _compute_regularised_std(means.var(0))
        standardised, (slide_count, feature_dim) = (means - centre) / spread, means.shape
        count = min(MAX_COMPONENTS, slide_count // SLIDES_PER_COMPONENT, feature_dim // 2)
        axes = _compute_principal_components(standardised, count)
        explained = (standardised @ axes.T).var(0)
        residual = max(standardised.var(0).sum() - explained.sum(), 1e-6) / (feature_dim - count)
        return cls(
            centre=centre,
            spread=spread,
            axes=axes,
            variances=np.append(np.maximum(explained, residual), residual).astype(np.float32),
            threshold=np.array([np.inf], np.float32),
            tile_spread=spread,
        )

    def compute_distance(self, means: ArrayLike) -> Float32Array:
        """Return the Mahalanobis distance of (..., D) slide means from the cohort, as (...)."""
        standardised = (np.asarray(means, np.float32) - self.centre) / self.spread
        projected = standardised @ self.axes.T
        residual = ((standardised - projected @ self.axes) ** 2).sum(-1) / self.variances[-1]
        return np.asarray(np.sqrt((projected**2 / self.variances[:-1]).sum(-1) + residual))

    def embed_slide(self, descriptor: SlideDescriptor) -> Float64Array:
        """Return the (K,) coordinates of a slide's `descriptor` along the principal components."""
        return np.asarray((descriptor.mean - self.centre) / self.spread @ self.axes.T, np.float64)

    def is_out_of_distribution(
        self, descriptor: SlideDescriptor, *, is_unverified: bool = False
    ) -> bool:
        """Return whether most of a slide's tiles are outliers, or its mean is a distant one.

        Args:
            descriptor: The result of `compute_descriptor`.
            is_unverified: Whether the slide was extracted according to a user's declaration.
        """
        mean = descriptor.mean
        shift = np.sqrt(np.mean(((mean - self.centre) / self.tile_spread) ** 2))
        distance, threshold = self.compute_distance(mean).item(), self.threshold.item()
        if is_unverified and distance > MAX_UNVERIFIED_DISTANCE_RATIO * threshold:
            return True
        min_shift = MIN_RELATIVE_SHIFT
        if self.tile_axes is not None and self.tile_threshold is not None:
            standardised = (descriptor.tiles - self.centre) / self.tile_spread
            if np.median(_compute_residuals(standardised, self.tile_axes)) > self.tile_threshold[0]:
                return True
            min_shift = MIN_RELATIVE_SHIFT_WITH_TILE_TEST
        return not (distance <= threshold or shift <= min_shift)

    def to_arrays(self) -> dict[str, Float32Array]:
        """Return the arrays from which `OutOfDistributionDetector(**arrays)` restores it."""
        return {
            name: np.ascontiguousarray(array)
            for name, array in vars(self).items()
            if array is not None
        }


def _compute_residuals(standardised: Float32Array, axes: Float32Array) -> Float32Array:
    """Each tile's distance from the subspace that `axes` span."""
    return np.asarray(np.linalg.norm(standardised - standardised @ axes.T @ axes, axis=1))


def _compute_regularised_std(variance: Float32Array) -> Float32Array:
    return np.asarray(np.sqrt(variance + 0.1 * variance.mean() + 1e-12))


def _compute_principal_components(centred: NDArray[np.floating], count: int) -> Float32Array:
    if not count:
        return np.zeros((0, centred.shape[1]), np.float32)
    from sklearn.utils.extmath import randomized_svd

    # It alternates between NumPy's and SciPy's BLAS, whose idle threads would compete for cores.
    with _get_thread_pools().limit(limits=1, user_api="blas"):
        return np.asarray(randomized_svd(centred, count, random_state=0)[2], np.float32)

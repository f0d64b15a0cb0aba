"""The offset of a laboratory's features from a model's training features, without labels."""

import numpy as np
from scipy.optimize import nnls

from gleason.arrays import Float32Array
from gleason.inference.out_of_distribution import OutOfDistributionDetector

MIN_SLIDES = 5
_SUM_CONSTRAINT_WEIGHT = 1e3


def estimate_feature_shift(
    slide_means: Float32Array, detector: OutOfDistributionDetector
) -> Float32Array | None:
    """Estimate the part of the local mean feature that no mixture of grades explains.

    The local mean is compared with the nearest mixture of the training grades' means, so a
    laboratory with another prevalence and the same staining has no shift. The estimate is then
    shrunk by its own sampling variance (James and Stein).

    Args:
        slide_means: (S, D) mean features of the local slides.
        detector: Holds the model's training statistics.

    Returns:
        The (D,) shift to subtract from every tile, or None if there are fewer than `MIN_SLIDES`
        slides or the model does not store its grades' means.
    """
    centres = detector.grade_centres
    if centres is None or len(slide_means) < MIN_SLIDES:
        return None
    local_mean, weight = slide_means.mean(0), _SUM_CONSTRAINT_WEIGHT
    mixture, _ = nnls(
        np.vstack([((centres - local_mean) / detector.spread).T, np.full(len(centres), weight)]),
        np.append(np.zeros(len(local_mean)), weight),
    )
    shift = local_mean - mixture @ centres / mixture.sum()
    noise = (slide_means.var(0, ddof=1) / detector.spread**2).sum() / len(slide_means)
    signal = ((shift / detector.spread) ** 2).sum()
    return np.asarray(shift * max(0, 1 - noise / (signal + 1e-12)), np.float32)

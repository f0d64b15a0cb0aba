"""A three-parameter correction of a model's calibration, fitted on a few local labels."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gleason.arrays import Float32Array, Float64Array, Int64Array, Mask
from gleason.grades import GRADES
from gleason.inference.calibration import Calibration, compute_slide_weights
from gleason.inference.inheritance import combine_probabilities
from gleason.models.serialisation import ModelInfo

# The standard deviations of the normal priors, in the order of `Correction`'s fields.
PRIOR_STDS = np.array([4.0, 0.3, 0.4])
_GRID = np.array(
    list(product(np.linspace(-12, 12, 33), np.linspace(-0.9, 0.9, 13), (-0.8, -0.4, 0, 0.4)))
)
_IS_CANCER = np.array(GRADES) > 0
_SEVERITY = (np.array(GRADES) - 3) * _IS_CANCER


class Correction(NamedTuple):
    """A change to calibrated logits. The default changes nothing.

    Attributes:
        cancer_shift: Added to the logit of every cancer grade.
        severity_shift: Added once for each grade above 3, and subtracted for each below it.
        log_scale: The logarithm of a factor on all logits; negative values reduce confidence.
    """

    cancer_shift: float = 0.0
    severity_shift: float = 0.0
    log_scale: float = 0.0

    def apply_to(self, calibration: Calibration) -> Calibration:
        """Return `calibration` with the correction folded into its scale and offsets."""
        factor = float(np.exp(self.log_scale))
        shifts = self.cancer_shift * _IS_CANCER + self.severity_shift * _SEVERITY
        offsets = factor * (np.array(calibration.offsets) + shifts)
        return calibration.model_copy(
            update={"scale": factor * calibration.scale, "offsets": tuple(offsets.tolist())}
        )


def compute_model_probabilities(
    info: ModelInfo, logits: Sequence[Float32Array], correction: Correction
) -> Float64Array:
    """Compute what a model predicts under a correction.

    Args:
        info: The model.
        logits: (S, folds, 6) logits of the model's networks, then those of each ancestor.
        correction: Applied to the calibration of the model and of each ancestor.

    Returns:
        (S, 6) probabilities.
    """
    calibration = correction.apply_to(Calibration(**info.calibration))
    probabilities: Float64Array = calibration.compute_probabilities(logits[0]).mean(1)
    if not info.parent:
        return probabilities
    inherited = compute_model_probabilities(info.parent, logits[1:], correction)
    return combine_probabilities(
        inherited, probabilities, info.grade_weights, info.parent.grades_seen, calibration.seen
    )


def fit_correction(
    info: ModelInfo, logits: Sequence[Float32Array], true_grades: Int64Array, groups: Sequence[str]
) -> tuple[Correction, list[Correction]]:
    """Estimate a correction as its posterior mean on a grid.

    Benign slides and cancers get equal total weight, so the result depends on neither cohort's
    prevalence. The likelihood is conditional on the labels' range of grades, so labels that were
    selected by grade, as corrections are, do not move the grades outside that range.

    Args:
        info: The model.
        logits: As for `compute_model_probabilities`.
        true_grades: (S,) labels.
        groups: Each slide's patient or group.

    Returns:
        The correction from all slides, and for each slide the correction without its group.
    """
    # A label that the model never saw counts as the nearest grade that it did see.
    seen = np.array(info.grades_seen)
    distances = np.abs(true_grades[:, None] - seen) + len(GRADES) * (
        (true_grades > 0)[:, None] != (seen > 0)
    )
    targets = seen[distances.argmin(1)]
    in_range = slice(targets.min(), targets.max() + 1)
    log_likelihoods = np.empty((len(targets), len(_GRID)))
    for index, parameters in enumerate(_GRID):
        probabilities = compute_model_probabilities(info, logits, Correction(*parameters))
        likelihoods = probabilities[np.arange(len(targets)), targets]
        log_likelihoods[:, index] = np.log(likelihoods / probabilities[:, in_range].sum(1))
    weights, is_cancer = compute_slide_weights(groups), targets > 0
    log_prior = -((_GRID / PRIOR_STDS) ** 2).sum(1) / 2
    # The grid is not centred on the prior, whose mean must give no correction.
    prior_mean = softmax(log_prior) @ _GRID

    def estimate_correction(is_used: Mask) -> Correction:
        class_totals = np.bincount(is_cancer, weights * is_used, minlength=2)
        balance = class_totals.sum() / np.count_nonzero(class_totals) / class_totals.clip(1e-9)
        posterior = softmax(
            log_prior + (weights * is_used * balance[1 * is_cancer]) @ log_likelihoods
        )
        return Correction(*(posterior @ _GRID - prior_mean).tolist())

    group_array = np.array(groups)
    held_out = {group: estimate_correction(group_array != group) for group in set(groups)}
    return estimate_correction(np.ones(len(targets), bool)), [held_out[group] for group in groups]

"""Adaptation of a model's statistics and calibration, with its networks unchanged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from gleason.adaptation.adapted_model import ModelState
from gleason.adaptation.recalibration import (
    Correction,
    compute_model_probabilities,
    fit_correction,
)
from gleason.adaptation.selection import improves_detection, improves_grading
from gleason.arrays import Float64Array, Int64Array
from gleason.cohort.labels import Label
from gleason.features.io.loading import read_tiles
from gleason.inference.bags import build_bag
from gleason.inference.ensemble import FoldEnsemble
from gleason.runtime.resources import WorkerResources


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One way to adapt a model.

    Attributes:
        name: What was fitted, for reports.
        state: The model, fitted on all labels.
        probabilities: (S, 6) for the labelled slides, each fitted without its patient's labels.
    """

    name: str
    state: ModelState
    probabilities: Float64Array


def select_candidate(
    parent: ModelState,
    shifted: ModelState | None,
    labels: Sequence[Label],
    *,
    groups: Sequence[str],
    feature_paths: Mapping[str, Path],
    resources: WorkerResources,
) -> tuple[Candidate, Candidate]:
    """Fit corrections of rising complexity, and keep each only if it beats the simpler model.

    Args:
        parent: The model to adapt.
        shifted: `parent` with the local feature shift subtracted, if that could be estimated.
        labels: The labelled local slides.
        groups: Each label's patient or group.
        feature_paths: The slides' feature files.
        resources: The device on which the networks run.

    Returns:
        The unchanged parent, and the selected candidate, which may be the parent.
    """
    true_grades = np.array([label.grade for label in labels])
    paths = [feature_paths[label.slide_id] for label in labels]
    unchanged, *candidates = _fit_candidates(parent, paths, true_grades, groups, resources)
    if shifted:  # The shift is estimated from all slides, so its candidates are tried first.
        candidates[:0] = [
            replace(candidate, name=f"feature shift and {candidate.name}")
            for candidate in _fit_candidates(shifted, paths, true_grades, groups, resources)[1:]
        ]
    selected = unchanged
    for candidate in candidates[::2]:  # These move only the cancer threshold.
        if improves_detection(candidate.probabilities, selected.probabilities, true_grades):
            selected = candidate
    for candidate in candidates:
        if improves_grading(candidate.probabilities, selected.probabilities, true_grades):
            selected = candidate
    return unchanged, selected


def _fit_candidates(
    state: ModelState,
    paths: Sequence[Path],
    true_grades: Int64Array,
    groups: Sequence[str],
    resources: WorkerResources,
) -> list[Candidate]:
    """Return `state` uncorrected, with only its cancer threshold moved, and fully recalibrated."""
    ensemble = FoldEnsemble(state.info, state.parts, state.info.blueprint.specimen, resources)
    bags = (build_bag(read_tiles(path), torch.device(resources.device)) for path in paths)
    by_slide = [ensemble.predict_logits(bag) for bag in bags]
    logits = [np.stack(generation) for generation in zip(*by_slide, strict=True)]
    fitted, held_out = fit_correction(state.info, logits, true_grades, groups)
    candidates = []
    for name, parameter_count in {"none": 0, "cancer threshold": 1, "calibration": 3}.items():
        probabilities = [
            compute_model_probabilities(
                state.info,
                [generation[index, None] for generation in logits],
                Correction(*correction[:parameter_count]),
            )
            for index, correction in enumerate(held_out)
        ]
        corrected = state.correct_calibration(Correction(*fitted[:parameter_count]))
        candidates.append(
            Candidate(name=name, state=corrected, probabilities=np.concatenate(probabilities))
        )
    return candidates

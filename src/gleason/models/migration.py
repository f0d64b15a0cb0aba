"""Migration of model files from format version 1 (release 0.2.0). It does not import PyTorch."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gleason.grades import SCORES

_PATTERN_MIL = "pattern-mil"
_CLASS_COUNT = 4

# Version 1 listed slide ids, centre names and a file name in the description of its folds.
_SPLIT_REDACTIONS = (
    (r"( No fold uses [\d,]+ slides?): .*", r"\1."),
    (r"(each testing on one centre) \(.*\)", r"\1"),
    (r"as given in (?!the label table ).* and checked", "as given in a file and checked"),
)


def migrate_v1_info(info: dict[str, Any]) -> dict[str, Any]:
    """Return the `ModelInfo` fields of the current format for `info`, those of version 1."""
    split = info["split"]
    for pattern, replacement in _SPLIT_REDACTIONS:
        split = re.sub(pattern, replacement, split, flags=re.DOTALL)
    spec = info["blueprint"]
    if spec["method"] == _PATTERN_MIL:
        settings = {
            "hidden": spec["settings"]["hidden"] + 2 * _CLASS_COUNT,
            "smoothing": spec["settings"]["smoothing"],
            "context": True,
        }
        spec = spec | {"settings": settings}
    return info | {"split": split, "blueprint": spec}


def migrate_v1_weights(method: str, weights: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Return weights that compute the same function as `weights`, one version 1 fold of `method`.

    Version 1 of pattern-mil added a linear discriminant to a one-layer network, on features of
    unit length. Because gelu(x) - gelu(-x) = x, each class of the discriminant becomes two hidden
    units.
    """
    if method != _PATTERN_MIL:
        return dict(weights)
    discriminant, identity = weights["discriminant.weight"], np.eye(_CLASS_COUNT)
    hidden_weight = np.vstack([weights["refinement.0.weight"], discriminant, -discriminant])
    log_scale, context_gain, *offsets = weights["tilt"]
    migrated = {
        "slide_count": weights["slides"],
        "update_scale": 1,
        "standardise.mean": weights["standardise.mean"],
        "standardise.gain": weights["standardise.gain"],
        "hidden_layer.weight": hidden_weight / np.sqrt(hidden_weight.shape[1]),
        "hidden_layer.bias": np.pad(weights["refinement.0.bias"], (0, 2 * _CLASS_COUNT)),
        "output_layer.weight": np.hstack([weights["refinement.2.weight"], identity, -identity]),
        "output_layer.bias": weights["refinement.2.bias"] + weights["discriminant.bias"],
        "context.projection.weight": context_gain * weights["context.weight"],
        "context.projection.bias": context_gain * weights["context.bias"],
        "context.log_scale": log_scale,
        "context.offsets": offsets,
        "rule.rank_offsets": weights["rule.ranks"],
        "rule.cancer_log_scale_and_bias": weights["rule.cancer"],
        "rule.log_sharpness": weights["rule.sharpness"],
        "rule.log_thresholds": weights["rule.limits"],
        # Only training reads the prior, and fine-tuning refits it.
        "label_model.score_prior": np.full(len(SCORES), 1 / len(SCORES)),
    }
    return {name: np.asarray(value, np.float32) for name, value in migrated.items()}

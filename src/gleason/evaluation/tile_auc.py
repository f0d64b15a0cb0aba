"""Agreement of a model's tile scores with a mask."""

import numpy as np

from gleason.arrays import Float32Array
from gleason.inference.prediction import Prediction

# A mask drawn gland by gland marks only part of a tile that is all tumour.
MIN_CANCER_FRACTION = 0.25


def compute_tile_auc(prediction: Prediction, mask_fractions: Float32Array) -> float | None:
    """Return the AUC of the tile scores for annotated cancer against annotated benign tissue.

    Args:
        prediction: The slide's tile maps. A tile that was not scored ranks last.
        mask_fractions: (N, 4) fractions of each tile that are benign and patterns 3, 4 and 5.

    Returns:
        The AUC, or None without tile scores or without tiles of both classes.
    """
    from sklearn.metrics import roc_auc_score

    if prediction.patterns is not None:
        scores = -prediction.patterns[:, 0]
    elif prediction.layers:
        scores = np.nan_to_num(next(iter(prediction.layers.values())), nan=-1e30)
    else:
        return None
    cancer, annotated = mask_fractions[:, 1:].sum(1), mask_fractions.sum(1)
    positive, negative = cancer > MIN_CANCER_FRACTION * annotated, (cancer == 0) & (annotated > 0)
    if not positive.any() or not negative.any():
        return None
    return float(roc_auc_score(positive[positive | negative], scores[positive | negative]))

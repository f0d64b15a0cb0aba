"""The cumulative encoding of grades: five binary outputs, for grade >= 1 to grade >= 5."""

import torch.nn.functional as F
from torch import Tensor

MIN_PROBABILITY = 1e-6


def compute_grade_logits(at_least: Tensor) -> Tensor:
    """Convert P(grade >= g) for g = 1..5, (..., 5), to the grades' log-probabilities, (..., 6).

    `at_least` need not be monotonic, so its running minimum is taken first.
    """
    survival = F.pad(F.pad(at_least.cummin(-1).values, (1, 0), value=1), (0, 1))
    return (-survival.diff()).clamp_min(MIN_PROBABILITY).log()


def compute_ordinal_loss(logits: Tensor, distribution: Tensor) -> Tensor:
    """Return the mean binary cross-entropy of the five outputs, (...,).

    Args:
        logits: (..., 5), the logits of P(grade >= g).
        distribution: (..., 6), the target probabilities of the grades.
    """
    at_least = (1 - distribution.cumsum(-1)[..., :-1]).to(logits)
    return F.binary_cross_entropy_with_logits(logits, at_least, reduction="none").mean(-1)

import math

import pytest
import torch

from gleason.models.layers.ordinal import compute_grade_logits, compute_ordinal_loss


def test_compute_grade_logits_accepts_non_monotonic_probabilities():
    probabilities = compute_grade_logits(torch.tensor([0.9, 0.5, 0.7, 0.2, 0.1])).softmax(0)
    assert probabilities.tolist() == pytest.approx([0.1, 0.4, 0, 0.3, 0.1, 0.1], abs=1e-5)


def test_ordinal_loss_of_grade_2_has_two_positive_targets():
    loss = compute_ordinal_loss(torch.full((5,), math.log(3)), torch.eye(6)[2])
    assert loss.item() == pytest.approx(-(2 * math.log(0.75) + 3 * math.log(0.25)) / 5)

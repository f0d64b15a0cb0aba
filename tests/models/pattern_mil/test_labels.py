import math

import pytest
import torch

from gleason.grades import SCORES, GleasonScore
from gleason.models.base import Target
from gleason.models.pattern_mil.labels import LabelModel

BENIGN, GRADE_1 = Target(0), Target(1, GleasonScore(3, 3))


def compute_slide_loss(model, probabilities_by_score, target):
    scores = torch.tensor([probabilities_by_score.get(score, 0.0) for score in SCORES])
    return model.compute_slide_losses(scores, model.encode_target(target)).item()


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (Target(5, GleasonScore(4, 5)), -math.log(0.2)),
        (Target(5), -math.log(0.2 + 0.3)),
        (
            Target(5, GleasonScore(4, 5), grade_distribution=torch.tensor([0, 0, 0, 0, 0.5, 0.5])),
            -(math.log(0.4) + math.log(0.5)) / 2,
        ),
    ],
    ids=["score", "grade", "soft label"],
)
def test_slide_loss_without_label_noise_is_cross_entropy(target, expected):
    probabilities = {(0, 0): 0.1, (4, 4): 0.4, (4, 5): 0.2, (5, 5): 0.3}
    assert compute_slide_loss(LabelModel(0), probabilities, target) == pytest.approx(expected)


def test_slide_loss_of_contradicted_label_is_bounded_by_label_noise():
    model = LabelModel(0.2)
    model.fit([BENIGN] * 3 + [GRADE_1])
    assert compute_slide_loss(model, {(0, 0): 1.0}, GRADE_1) == pytest.approx(-math.log(0.2 / 4))


def test_tile_loss_follows_bayes_rule():
    model = LabelModel(0)
    model.fit([BENIGN, GRADE_1])
    labels = model.encode_target(GRADE_1)[None]
    losses = model.compute_tile_losses(torch.eye(4)[None, :2], labels, torch.tensor(True))
    # Benign tiles are half of a cancer and all of a benign slide; pattern 3 occurs only in cancer.
    assert losses[0].tolist() == pytest.approx([-math.log(0.5 / 1.5), 0], abs=1e-5)


def test_mask_loss_treats_glandular_tile_as_tumour_and_ignores_unannotated_tile():
    masks = torch.tensor([[0.5, 0, 0.5, 0, 0], [0, 0, 0, 0, 1], [1, 0, 0, 0, 0], [0, 0, 0, 0, 0]])
    classes = torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 4)
    losses, confidence = LabelModel(0).compute_mask_losses(classes, masks)
    assert (-losses[:3]).exp().tolist() == pytest.approx([0.3, 0.9, 0.1], abs=1e-5)
    assert confidence.tolist() == [1, 1, 1, 0]

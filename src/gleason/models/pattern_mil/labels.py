"""The likelihood of a slide's label, given the slide's score or a single tile's class.

Tile classes are benign and patterns 3, 4 and 5, in that order. A label is a distribution over 16
outcomes: the ten `SCORES`, then the six `GRADES` for labels that state no score.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gleason.grades import GRADES, SCORES
from gleason.models.base import Target
from gleason.pathology.pattern_fractions import RARE_SCORES, RARE_WEIGHT, get_typical_fractions

EPSILON = 1e-8
# The assumed fraction of a cancer slide that is tumour. A lower value shrinks the mapped tumour.
TUMOUR_FRACTION = 0.5
# The initial fraction of a class that masks show but no slide label implies.
MASK_ONLY_CLASS_FRACTION = 0.1
# A mask drawn gland by gland marks most of a tumour tile as stroma.
MASK_FULL_TUMOUR_FRACTION = 0.5
MASK_FULL_CONFIDENCE_FRACTION = 0.5


class LabelModel(nn.Module):
    """Relates scores and tile classes to labels, of which the fraction `label_noise` is wrong.

    P(label | true score) = (1 - label_noise) [label = score] + label_noise P(label)
    P(true score | class) is proportional to P(score) P(class | score)

    The noise term bounds the loss of a wrong label, so that its gradient vanishes once the network
    contradicts it. P(class | score) is the score's typical composition.
    """

    score_prior: Tensor
    outcome_scores: Tensor
    tumour_composition: Tensor

    def __init__(self, label_noise: float) -> None:
        super().__init__()
        self.label_noise = label_noise
        grade_scores = [[score.grade == grade for score in SCORES] for grade in GRADES]
        outcome_scores = torch.cat([torch.eye(len(SCORES)), torch.tensor(grade_scores)])
        composition = torch.tensor([get_typical_fractions(score) for score in SCORES])
        self.register_buffer("score_prior", torch.full((len(SCORES),), 1 / len(SCORES)))
        self.register_buffer("outcome_scores", outcome_scores, persistent=False)
        self.register_buffer("tumour_composition", composition, persistent=False)

    def fit(self, targets: Iterable[Target]) -> Tensor:
        """Set `score_prior` from `targets`, and return the class fractions that they imply, (4,).

        A class has fraction 0 if no label or mask shows it. In particular, cancer labels alone do
        not identify benign tissue.
        """
        outcome_counts = torch.zeros_like(self.outcome_scores[:, 0])
        is_in_mask = torch.zeros_like(outcome_counts[:4], dtype=torch.bool)
        for target in targets:
            outcome_counts += self.encode_target(target)
            if target.mask_fractions is not None:
                is_in_mask |= target.mask_fractions[:, :4].any(0)
        score_weights = [RARE_WEIGHT if score in RARE_SCORES else 1 for score in SCORES]
        scores = F.normalize(self.outcome_scores * outcome_counts.new_tensor(score_weights), p=1)
        self.score_prior.copy_(outcome_counts @ scores / outcome_counts.sum())
        fractions = self.score_prior @ self._get_composition(TUMOUR_FRACTION)
        fractions[0] *= self.score_prior[0] > 0
        return fractions.where((fractions > 0) | ~is_in_mask, MASK_ONLY_CLASS_FRACTION)

    def encode_target(self, target: Target) -> Tensor:
        """Return the distribution of `target` over the outcomes, (16,)."""
        if target.score is not None and target.grade_distribution is None:
            return F.pad(self.outcome_scores[SCORES.index(target.score)], (0, len(GRADES)))
        return F.pad(target.get_distribution(self.score_prior.device), (len(SCORES), 0))

    def sum_by_grade(self, score_probabilities: Tensor) -> Tensor:
        """Return the grade probabilities, (..., 6), of `score_probabilities`, (..., 10)."""
        return score_probabilities @ self.outcome_scores[len(SCORES) :].T

    def compute_slide_losses(self, score_probabilities: Tensor, labels: Tensor) -> Tensor:
        """Return -log P(label), (...,), for score probabilities (..., 10) and labels (..., 16)."""
        noisy_scores = score_probabilities.lerp(self.score_prior, self.label_noise)
        return -(labels * (noisy_scores @ self.outcome_scores.T + EPSILON).log()).sum(-1)

    def compute_tile_losses(self, classes: Tensor, labels: Tensor, has_benign: Tensor) -> Tensor:
        """Return -log P(label | tile), (B, N).

        Args:
            classes: (B, N, 4), the tiles' class probabilities.
            labels: (B, 16), from `encode_target`.
            has_benign: Whether the network has a benign class. If not, every tile is tumour.
        """
        composition = self._get_composition(torch.where(has_benign, TUMOUR_FRACTION, 1))
        joint = (composition.T + EPSILON) * self.score_prior
        losses = self.compute_slide_losses(classes @ (joint / joint.sum(1, True)), labels[:, None])
        # Without benign slides nothing opposes a drift towards tumour, so a tile that the network
        # classifies as benign (from a parent model or from masks) keeps that class as its label.
        benign = classes[..., 0]
        keeps_benign = (self.score_prior[0] == 0) & (benign > 0.5)
        return torch.where(keeps_benign, -(benign + EPSILON).log(), losses)

    def compute_mask_losses(self, classes: Tensor, mask_fractions: Tensor) -> tuple[Tensor, Tensor]:
        """Return each tile's cross-entropy against its mask, and the mask's confidence, both (N,).

        Args:
            classes: (N, 4), the tiles' class probabilities.
            mask_fractions: (N, 5), as in `Target`. Cancer of no stated pattern is any pattern.
        """
        annotated, cancer = mask_fractions.sum(1), mask_fractions[:, 1:]
        tumour = cancer.sum(1) / (MASK_FULL_TUMOUR_FRACTION * annotated + EPSILON)
        tumour = tumour.clamp_max(1)[:, None]
        expected = torch.cat([1 - tumour, tumour * F.normalize(cancer, p=1)], 1)
        predicted = torch.cat([classes, classes[:, 1:].sum(1, keepdim=True)], 1)
        losses = -(expected * (predicted + EPSILON).log()).sum(1)
        return losses, (annotated / MASK_FULL_CONFIDENCE_FRACTION).clamp_max(1)

    def _get_composition(self, tumour_fraction: float | Tensor) -> Tensor:
        """Return P(class | score), (10, 4), where cancers have `tumour_fraction` tumour."""
        tumour = tumour_fraction * self.tumour_composition
        return torch.cat([(1 - tumour.sum(1, keepdim=True)).clamp_min(0), tumour], 1)

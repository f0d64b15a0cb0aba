"""A differentiable Gleason rule, through which a slide's label trains the tile classifier.

Every tensor here may have leading batch dimensions.
"""

import torch
from torch import Tensor, nn

from gleason.grades import MINOR_FRACTION, Specimen

TOP_TILE_COUNT = 16
RANK_DECAY = 2
INITIAL_SHARPNESS = 3
# Higher than the written rule's 5%, because false positive tiles add to each fraction.
INITIAL_PRESENCE_THRESHOLD = 0.12
EPSILON = 1e-6


class SoftGleasonRule(nn.Module):
    """Maps a slide's top tumour logits and pattern fractions to the probabilities of `SCORES`.

    P(score) = P(cancer) P(primary) P(secondary | primary)

    P(cancer) is logistic in a rank-weighted mean of the top tumour logits. The primary pattern is
    a soft argmax of the fractions, and a pattern is present by a soft threshold on its fraction.
    Every parameter is an offset from the constants of this module, and starts at 0.
    """

    def __init__(self, specimen: Specimen) -> None:
        super().__init__()
        self.specimen = specimen
        self.rank_offsets = nn.Parameter(torch.zeros(TOP_TILE_COUNT))
        self.cancer_log_scale_and_bias = nn.Parameter(torch.zeros(2))
        self.log_sharpness = nn.Parameter(torch.zeros(2))
        self.log_thresholds = nn.Parameter(torch.zeros(4))

    def forward(self, top_logits: Tensor, fractions: Tensor) -> Tensor:
        """Return the score probabilities, (..., 10).

        Args:
            top_logits: (..., TOP_TILE_COUNT), from `select_top_logits`.
            fractions: (..., 3), the tumour's fractions of patterns 3, 4 and 5.
        """
        rank_prior = -torch.arange(TOP_TILE_COUNT, device=top_logits.device) / RANK_DECAY
        pooled_logit = top_logits @ (rank_prior + self.rank_offsets).softmax(0)
        log_scale, bias = self.cancer_log_scale_and_bias
        cancer_logit = (log_scale.exp() * pooled_logit + bias)[..., None]
        cancer_scores = cancer_logit.sigmoid() * self._compute_scores_given_cancer(fractions)
        return torch.cat([(-cancer_logit).sigmoid(), cancer_scores], -1)

    def _compute_scores_given_cancer(self, fractions: Tensor) -> Tensor:
        primary_sharpness, presence_sharpness = INITIAL_SHARPNESS * self.log_sharpness.exp()
        primary: Tensor = (primary_sharpness * (fractions + EPSILON).log()).softmax(-1)
        thresholds = INITIAL_PRESENCE_THRESHOLD * self.log_thresholds.exp()

        def compare_softly(fraction: Tensor, threshold: Tensor) -> Tensor:
            log_ratio = ((fraction + EPSILON) / (threshold + EPSILON)).log()
            return torch.sigmoid(presence_sharpness * log_ratio)

        # A pattern has one threshold when it is higher than the primary, and one when lower.
        presence = compare_softly(fractions[..., [1, 2, 0, 1]], thresholds)
        high4, high5, low3, low4 = presence.unbind(-1)
        five_after3 = five_after4 = high5
        four_after5 = low4
        if self.specimen == "prostatectomy":
            three, four, five = fractions.unbind(-1)
            not_minor = compare_softly(five, thresholds[1] + MINOR_FRACTION)
            five_after3 = torch.lerp(high5, not_minor, high4)
            five_after4 = torch.lerp(high5, not_minor, low3)
            four_after5 = low4 * (1 - low3 * compare_softly(three, four))
        secondary = [
            *((1 - five_after3) * (1 - high4), (1 - five_after3) * high4, five_after3),
            *((1 - five_after4) * low3, (1 - five_after4) * (1 - low3), five_after4),
            *((1 - four_after5) * low3, four_after5, (1 - four_after5) * (1 - low3)),
        ]
        return primary.repeat_interleave(3, -1) * torch.stack(secondary, -1)


def select_top_logits(tumour_logits: Tensor, is_tile: Tensor) -> Tensor:
    """Return each slide's `TOP_TILE_COUNT` highest tumour logits, in descending order.

    Unlike a mean, these do not decrease as benign tiles are added. A slide with fewer tiles
    repeats them.

    Args:
        tumour_logits: (..., N), padded.
        is_tile: (..., N), False for padding.
    """
    tumour_logits = tumour_logits.masked_fill(~is_tile, -torch.inf)
    top_logits = tumour_logits.topk(min(TOP_TILE_COUNT, tumour_logits.shape[-1])).values
    counts = is_tile.sum(-1, keepdim=True).clamp_max(TOP_TILE_COUNT)
    ranks = torch.arange(TOP_TILE_COUNT, device=counts.device)
    return top_logits.gather(-1, ranks * counts // TOP_TILE_COUNT)

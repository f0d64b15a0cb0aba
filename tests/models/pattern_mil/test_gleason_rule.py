from itertools import permutations

import pytest
import torch

from gleason.grades import SCORES, compute_score
from gleason.models.pattern_mil.gleason_rule import (
    TOP_TILE_COUNT,
    SoftGleasonRule,
    select_top_logits,
)

FRACTIONS = [
    *sorted({p for row in [(1, 0, 0), (0.7, 0.3, 0), (0.5, 0.3, 0.2)] for p in permutations(row)}),
    (0.6, 0.37, 0.03),
]


@pytest.mark.parametrize("specimen", ["biopsy", "prostatectomy"])
def test_soft_rule_with_sharp_thresholds_equals_written_rule(specimen):
    rule = SoftGleasonRule(specimen).requires_grad_(False)
    rule.log_sharpness += 3
    rule.log_thresholds -= 2
    scores = rule(torch.full((len(FRACTIONS), TOP_TILE_COUNT), 20.0), torch.tensor(FRACTIONS))
    assert scores.sum(1) == pytest.approx(torch.ones(len(FRACTIONS)), abs=1e-5)
    assert [SCORES[index] for index in scores.argmax(1)] == [
        compute_score(dict(zip((3, 4, 5), row, strict=True)), specimen) for row in FRACTIONS
    ]


@pytest.mark.parametrize("benign_count", [20, 30_000])
def test_select_top_logits_ignores_amount_of_benign_tissue(benign_count):
    logits = torch.cat([-torch.ones(benign_count), torch.full((6,), 8.0)])
    assert select_top_logits(logits, torch.ones_like(logits).bool()).tolist() == [8] * 6 + [-1] * 10


def test_select_top_logits_repeats_tiles_of_small_slide_and_skips_padding():
    logits, is_tile = torch.tensor([-3.0, -2, 0]), torch.tensor([True, True, False])
    assert select_top_logits(logits, is_tile).tolist() == [-2] * 8 + [-3] * 8

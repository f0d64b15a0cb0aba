from dataclasses import replace

import numpy as np
import torch

from gleason.training.dataset import BagDataset
from tests.helpers.networks import build_entries

CPU = torch.device("cpu")


def test_bag_dataset_caches_only_within_cache_bytes(bags):
    examples = BagDataset(build_entries(bags), CPU, cache_bytes=2000)
    first, second = list(examples), list(examples)
    cached = [one[0].tiles.nbytes for one, two in zip(first, second, strict=True) if one is two]
    assert 1000 < sum(cached) <= 2000
    np.testing.assert_equal(second[-1][0].tiles.numpy(), np.load(bags / "bags" / "s35.npy"))


def test_bag_dataset_shares_slide_cache_between_folds(bags):
    one, other = (BagDataset(build_entries(bags), CPU, cache_bytes=0) for _ in range(2))
    one[0][0].get_or_compute("neighbours", lambda: torch.tensor([1]))
    assert other[0][0].get_or_compute("neighbours", lambda: torch.tensor([2])) == 1
    assert other[1][0].get_or_compute("neighbours", lambda: torch.tensor([3])) == 3


def test_bag_dataset_prefetches_in_order_when_partly_cached(bags):
    entries, indices = build_entries(bags), [*range(36), *range(35, -1, -1), 3, 3]
    examples = BagDataset(entries, torch.device("meta"), cache_bytes=2000)
    streamed = [(len(bag.tiles), target.grade) for bag, target in examples.stream(indices)]
    assert streamed == [(len(np.load(entries[index].path)), index % 6) for index in indices]


def test_bag_dataset_passes_grade_distribution_to_target(bags):
    plain, panel = build_entries(bags)[:2]
    distribution = (0, 0.25, 0.75, 0, 0, 0)
    panel = replace(panel, label=replace(panel.label, grade_distribution=distribution))
    (_, plain_target), (_, panel_target) = BagDataset([plain, panel], CPU, cache_bytes=0)
    assert plain_target.get_distribution(CPU).tolist() == [1, 0, 0, 0, 0, 0]
    assert tuple(panel_target.get_distribution(CPU).tolist()) == distribution

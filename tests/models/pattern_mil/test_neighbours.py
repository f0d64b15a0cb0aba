import pytest
import torch

from gleason.models.base import Bag
from gleason.models.pattern_mil.neighbours import smooth_over_neighbours


@pytest.mark.parametrize("seed", range(5))
def test_smooth_over_neighbours_equals_dense_weighted_mean_within_each_slide(seed):
    torch.manual_seed(seed)
    grid = torch.cartesian_prod(torch.arange(6.0), torch.arange(6.0))
    positions = [grid[torch.randperm(36)[:count]] + 7.25 for count in (30, 1, 22)]
    bags = [Bag(torch.randn(len(cells), 3), cells) for cells in positions]
    bags.insert(1, Bag(torch.randn(4, 3)))
    adjacency = [(torch.cdist(cells, cells) < 1.5).float() for cells in positions]
    adjacency.insert(1, torch.eye(4))
    values = torch.cat([bag.tiles for bag in bags])
    tissue = torch.rand(len(values)) + 0.01
    weights = (torch.block_diag(*adjacency) * 0.6 / 8).fill_diagonal_(0.4) * tissue
    expected = weights @ values / weights.sum(1, keepdim=True)
    assert torch.allclose(smooth_over_neighbours(values, bags, tissue, 0.6), expected, atol=1e-5)

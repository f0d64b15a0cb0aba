import torch

from gleason.models.base import Bag, Target
from gleason.models.standardise import MAX_SAMPLED_SLIDES, Standardise
from tests.helpers.networks import build_network, make_random_bag


def fit_standardise(*bags):
    standardise = Standardise(bags[0].shape[1])
    standardise.fit([(Bag(tiles), Target(0)) for tiles in bags])
    return standardise


def test_standardise_gives_mean_0_and_variance_1():
    tiles = 1000 + 3 * make_random_bag(60).tiles
    variance, mean = torch.var_mean(fit_standardise(*tiles.split(20))(tiles), 0, correction=0)
    torch.testing.assert_close(mean, torch.zeros(64), atol=1e-3, rtol=0)
    torch.testing.assert_close(variance, torch.ones(64), atol=1e-3, rtol=0)


def test_standardise_bounds_constant_features():
    tiles = make_random_bag(20).tiles
    tiles[:, 0] = 0.3
    assert fit_standardise(tiles)(tiles + 1).abs().max() < 200
    assert torch.equal(fit_standardise(tiles[:1])(tiles), tiles - tiles[0])


def test_standardise_samples_across_large_cohort():
    class Cohort:
        def __len__(self):
            return 10_000

        def __getitem__(self, index):
            read.append(index)
            return make_random_bag(1, 2), Target(0)

    read = []
    Standardise(2).fit(Cohort())
    assert len(set(read)) == len(read) == MAX_SAMPLED_SLIDES
    assert max(read) > 9_900


def test_paper_preset_does_not_standardise():
    bag = make_random_bag(5)
    for name, unchanged in [("frcm-mil-paper", True), ("frcm-mil", False)]:
        network = build_network(name)
        network.prepare([(bag, Target(0))])
        assert torch.equal(network.selector.standardise(bag.tiles), bag.tiles) == unchanged

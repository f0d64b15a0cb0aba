import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gleason.models.base import Bag, InMemoryCache
from gleason.models.frcm_mil import cqam
from tests.helpers.networks import make_random_bag


def compute_reference_neighbours(tiles, kept, k):
    distances = cdist(tiles[kept], tiles[kept])
    np.fill_diagonal(distances, np.inf)
    return kept[distances.argsort(kind="stable")[:, :k]]


@given(st.integers(2, 80), st.integers(1, 8), st.data())
def test_confidence_query_is_mean_of_neighbour_means(count, k, data):
    bag = make_random_bag(count, 6)
    kept = torch.tensor(sorted(data.draw(st.sets(st.integers(0, count - 1), min_size=2))))
    neighbours = compute_reference_neighbours(bag.tiles, kept, min(k, len(kept) - 1))
    expected = bag.tiles[neighbours].mean(1).mean(0)
    torch.testing.assert_close(cqam.compute_confidence_query(bag, kept, k), expected)


def test_confidence_query_of_single_tile_is_that_tile():
    bag = make_random_bag(2)
    assert torch.equal(cqam.compute_confidence_query(bag, torch.tensor([1]), 8), bag.tiles[1])


def test_find_kept_neighbours_breaks_ties_by_index_across_blocks(monkeypatch):
    monkeypatch.setattr(cqam, "MAX_BLOCK_DISTANCES", 200)
    half = make_random_bag(32, 3).tiles.round()
    tiles, kept = torch.cat([half, -half]) + 10_000, torch.arange(0, 64, 3)
    found = cqam.find_kept_neighbours(Bag(tiles), kept, 4)
    assert found.tolist() == compute_reference_neighbours(tiles, kept, 4).tolist()


def test_find_kept_neighbours_searches_again_only_for_incomplete_tiles(monkeypatch):
    searched, nearest = [], cqam.find_nearest

    def record_search(tiles, rows, among, count):
        searched.append(rows.tolist())
        return nearest(tiles, rows, among, count)

    monkeypatch.setattr(cqam, "find_nearest", record_search)
    bag = make_random_bag(100, get_or_compute=InMemoryCache())
    bag.tiles[:20] += 50
    cqam.compute_confidence_query(bag, torch.arange(99), 2)
    cqam.compute_confidence_query(bag, torch.arange(19, 100), 2)
    assert searched == [list(range(100)), [19]]

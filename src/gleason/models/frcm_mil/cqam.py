"""CQAM: FRCM-MIL's confidence query aggregation module. It has no weights."""

import torch
from torch import Tensor

from gleason.models.base import Bag

MAX_BLOCK_DISTANCES = 2**23
CANDIDATES_PER_NEIGHBOUR = 3


def compute_confidence_query(bag: Bag, kept: Tensor, k: int) -> Tensor:
    """Return the mean, over the n kept tiles, of the mean of their k nearest kept tiles (Eq. 8).

        F_q = 1/n sum_i 1/k sum_{j in N(i)} x_j = sum_j degree_j x_j / (n k)        (D,)

    `kept` holds indices into `bag`. A tile is not its own neighbour, unless it is the only one.
    """
    k = min(k, len(kept) - 1)
    if k == 0:
        return bag.tiles[kept].mean(0)
    degree = find_kept_neighbours(bag, kept, k).flatten().bincount(minlength=len(bag.tiles))
    return degree.to(bag.tiles) @ bag.tiles / (len(kept) * k)


def find_kept_neighbours(bag: Bag, kept: Tensor, k: int) -> Tensor:
    """Return each `kept` tile's `k` nearest kept tiles, as (n, k) indices into `bag`.

    The search is quadratic, and each fold keeps other tiles. So a slide is searched once, for
    more neighbours than are needed, and only tiles left with fewer than k are searched again.
    """
    tiles = bag.tiles
    all_indices = torch.arange(len(tiles), device=tiles.device)
    count = min(CANDIDATES_PER_NEIGHBOUR * k, len(tiles) - 1)
    cached = bag.get_or_compute(
        f"nearest-{count}", lambda: find_nearest(tiles, all_indices, all_indices, count)
    )
    candidates = cached.to(tiles.device)[kept]
    dropped = torch.isin(candidates, kept, invert=True)
    first_kept = dropped.byte().argsort(dim=1, stable=True)[:, :k]
    neighbours = candidates.gather(1, first_kept)
    incomplete = dropped.gather(1, first_kept).any(1)
    if incomplete.any():
        neighbours[incomplete] = find_nearest(tiles, kept[incomplete], kept, k)
    return neighbours


def find_nearest(tiles: Tensor, queries: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Find nearest neighbours by Euclidean distance, in blocks of bounded memory.

    Args:
        tiles: (N, D) features.
        queries: The indices of the tiles to find neighbours for.
        candidates: The indices of the tiles that may be neighbours. A query is never its own.
        count: The number of neighbours for each query.

    Returns:
        (len(queries), count) indices into `tiles`, nearest first. Ties go to the lower index.
    """
    centre = tiles.mean(0)  # Without centring, the squares below suffer catastrophic cancellation.
    candidate_points = tiles[candidates].sub_(centre).float()
    candidate_squares = candidate_points.square().sum(1)
    neighbours = torch.empty(len(queries), count, dtype=torch.int32, device=tiles.device)
    block_size = max(1, MAX_BLOCK_DISTANCES // len(candidates))
    for indices, block in zip(queries.split(block_size), neighbours.split(block_size), strict=True):
        points = tiles[indices].sub_(centre).float()
        squares = torch.addmm(candidate_squares, points, candidate_points.T, alpha=-2)
        squares.add_(points.square().sum(1, keepdim=True)).clamp_min_(0)
        squares.masked_fill_(indices[:, None] == candidates, torch.inf)
        # A non-negative float sorts as its bits do; the index in the low 32 bits breaks ties.
        sort_keys = torch.add(candidates, squares.view(torch.int32), alpha=2**32)
        block.copy_(candidates[sort_keys.topk(count, largest=False).indices])
    return neighbours

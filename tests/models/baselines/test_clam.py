import math

import pytest
import torch
import torch.nn.functional as F

from gleason.models.base import Target
from gleason.models.baselines.clam import compute_smooth_svm_loss
from tests.helpers.networks import assert_same_with_gradients, build_network, make_random_bag


def compute_reference_loss(network, tiles, grade):
    hidden, k = network.embed(tiles), min(8, len(tiles) // 2)
    (v, u), (v_bias, u_bias) = (x.chunk(2) for x in network.attention.branches.parameters())
    gated = (hidden @ v.T + v_bias).tanh() * (hidden @ u.T + u_bias).sigmoid()
    maps = network.attention.score(gated).T
    logits, instance = [], []
    for head in range(6):
        scores = maps[head % len(maps)]
        logits.append(network.head(scores.softmax(0) @ hidden)[head])
        order = scores.argsort(descending=True).tolist()
        labelled = [(tile, int(head == grade)) for tile in order[:k]]
        if head == grade:
            labelled += [(tile, 0) for tile in order[-k:]]
        elif not network.settings.subtyping:
            continue
        pairs = network.instance_heads(hidden)[:, 2 * head : 2 * head + 2]
        losses = [F.softplus(1 + pairs[i, 1 - label] - pairs[i, label]) for i, label in labelled]
        instance.append(sum(losses) / len(losses))
    bag = F.cross_entropy(torch.stack(logits), torch.tensor(grade))
    return 0.7 * bag + 0.3 * sum(instance) / len(instance)


@pytest.mark.parametrize("name", ["clam-sb", "clam-mb"])
@pytest.mark.parametrize(("count", "subtyping"), [(5, True), (30, True), (30, False)])
def test_clam_loss_equals_loop_over_heads_and_tiles(name, count, subtyping):
    network, bag = build_network(name, subtyping=subtyping).eval(), make_random_bag(count)
    loss = network.loss(network(bag), Target(2))
    assert_same_with_gradients(
        loss, compute_reference_loss(network, bag.tiles, 2), network.parameters()
    )


def test_smooth_svm_loss_is_hard_hinge_for_large_margins():
    losses = compute_smooth_svm_loss(torch.tensor([1.0, 8, -8]))
    assert losses.tolist() == pytest.approx([math.log(2), 0, 9])

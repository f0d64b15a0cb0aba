import torch
import torch.nn.functional as F

from gleason.models.base import Target
from tests.helpers.networks import assert_same_with_gradients, build_network, make_random_bag


def test_dsmil_equals_reference_equations():
    network, bag = build_network("dsmil"), make_random_bag(30)
    highest, critical = network.instance_head(bag.tiles).max(0)
    attention = (network.query(bag.tiles) @ network.query(bag.tiles[critical]).T) / 128**0.5
    pooled = attention.softmax(0).T @ bag.tiles
    head = network.bag_head
    probabilities = F.conv1d(pooled, head.weight.view(6, 6, 64), head.bias)[:, 0].sigmoid()
    one_hot = torch.eye(6)[3]
    reference = (
        sum(F.binary_cross_entropy(p, one_hot) for p in (probabilities, highest.sigmoid())) / 2
    )

    output = network(bag)
    torch.testing.assert_close(output.logits.softmax(0), probabilities / probabilities.sum())
    assert_same_with_gradients(network.loss(output, Target(3)), reference, network.parameters())

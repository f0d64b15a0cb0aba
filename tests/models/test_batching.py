import pytest
import torch

from gleason.models.base import Target, Task, compute_cross_entropy
from gleason.models.baselines.abmil import Abmil, AbmilSettings
from gleason.models.batching import MAX_CPU_BATCH_TILES, round_up_to_bucket
from tests.helpers.networks import (
    assert_same_with_gradients,
    build_network,
    make_pixel_bag,
    make_random_bag,
    perturb_weights,
)

BASELINES = ["abmil", "clam-sb", "clam-mb", "dsmil", "mean-pool", "max-pool"]
FRCM_VARIANTS = ["frcm-mil", "frcm-mil-model1", "frcm-mil-model2", "frcm-mil-circular"]


@pytest.mark.parametrize("name", BASELINES + FRCM_VARIANTS)
def test_collated_loss_equals_per_slide_losses(name):
    network = perturb_weights(build_network(name), 0.02).eval()
    examples = [(make_random_bag(count), Target(count % 6)) for count in (1, 5, 21)]
    network.prepare(examples)
    expected = sum(network.loss(network(bag), target) for bag, target in examples)
    assert network.supports_collation
    actual = network.compute_collated_loss(*network.collate(examples))
    parameters = network.get_trainable_parameters()
    assert_same_with_gradients(actual, expected, parameters, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [*BASELINES, "transmil", "frcm-mil", "mcms", "mcms-paper"])
def test_loss_of_soft_label_is_expectation_of_hard_label_losses(name):
    if name.startswith("mcms"):
        network, bag = build_network(name, 3, backbone="test_resnet", tiles=4), make_pixel_bag(4)
    else:
        network, bag = build_network(name), make_random_bag(9)
    output = network.eval()(bag)
    target = Target(0, grade_distribution=torch.tensor([0, 0.25, 0, 0, 0.75, 0]))
    expected = 0.25 * network.loss(output, Target(1)) + 0.75 * network.loss(output, Target(4))
    torch.testing.assert_close(network.loss(output, target), expected)


def test_cross_entropy_allows_impossible_grades():
    logits = torch.tensor([0.5, 0.5, 0, 0, 0, 0]).log()
    assert compute_cross_entropy(logits, torch.eye(6)[1]).exp().item() == pytest.approx(2)


def test_batch_loss_respects_loss_overridden_in_subclass():
    class ConstantLoss(Abmil):
        def loss(self, output, target):
            return torch.tensor(7.0)

    network = ConstantLoss(Task(64), AbmilSettings())
    assert network.compute_batch_loss([(make_random_bag(3), Target(0))] * 2) == 14


def test_can_batch_counts_padding_against_limit():
    network = build_network("abmil")
    small, large = ((make_random_bag(count), Target(0)) for count in (1, MAX_CPU_BATCH_TILES // 2))
    assert network.can_batch([large, small])
    assert not network.can_batch([large, small, small])


def test_round_up_to_bucket_bounds_padding_and_shape_count():
    sizes = {count: round_up_to_bucket(count) for count in range(1, 4097)}
    assert all(count <= size < max(count + 8, 1.125 * count) for count, size in sizes.items())
    assert len(set(sizes.values())) == 8 + 6 * 8

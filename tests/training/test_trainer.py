import pytest
import torch

from gleason.errors import ModelError
from gleason.models.base import ParameterGroup
from tests.helpers.networks import build_entries, build_network, fit_network


def test_fit_with_micro_batches_equals_one_slide_at_a_time(bags, monkeypatch):
    batched, single = build_network("abmil", 16), build_network("abmil", 16)
    sizes, compute_batch_loss = [], batched.compute_batch_loss

    def record_size(examples):
        sizes.append(len(examples))
        return compute_batch_loss(examples)

    monkeypatch.setattr(batched, "compute_batch_loss", record_size)
    monkeypatch.setattr(batched, "can_batch", lambda examples: len(examples) <= 5)
    monkeypatch.setattr(single, "can_batch", lambda examples: False)
    actual, expected = (
        fit_network(network, build_entries(bags), bags / name, epochs=2, batch=8)
        for network, name in ((batched, "batched"), (single, "single"))
    )
    assert sizes == ([5, 3] * 4 + [4]) * 2
    assert actual == [pytest.approx(row, rel=1e-4) for row in expected]
    torch.testing.assert_close(batched.head.weight, single.head.weight)


def test_fit_scales_learning_rate_of_each_parameter_group(bags, monkeypatch):
    network, initial = build_network("mean-pool", 16), build_network("mean-pool", 16)
    groups = [ParameterGroup([network.head.weight]), ParameterGroup([network.head.bias], 0.1)]
    monkeypatch.setattr(network, "get_parameter_groups", lambda: groups)
    history = fit_network(
        network, build_entries(bags), bags / "state", batch=36, max_steps=1, learning_rate=0.01
    )
    # Adam's first step moves every coordinate by the learning rate.
    assert len(history) == 1
    assert (network.head.weight - initial.head.weight).abs().max().item() == pytest.approx(
        0.01, rel=1e-3
    )
    assert (network.head.bias - initial.head.bias).abs().max().item() == pytest.approx(
        0.001, rel=1e-3
    )


def test_fit_reports_divergence_with_learning_rate(bags):
    network = build_network("mean-pool", 16)
    with pytest.raises(ModelError, match=r"epoch 1.*learning_rate, which is 1e\+30"):
        fit_network(network, build_entries(bags), bags / "state", learning_rate=1e30)

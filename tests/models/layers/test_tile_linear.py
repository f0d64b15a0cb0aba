import pytest
import torch
import torch.nn.functional as F

from gleason.models.layers.tile_linear import TileLinear, enable_bfloat16_tile_layers


@pytest.fixture
def layer():
    torch.manual_seed(0)
    layer = TileLinear(48, 8)
    enable_bfloat16_tile_layers(layer)
    return layer


@pytest.mark.parametrize("count", [64, 65, 401])
def test_tile_linear_in_bfloat16_is_within_one_percent_of_float32(layer, count):
    tiles, output_gradient = torch.randn(count, 48, requires_grad=True), torch.randn(count, 8)
    actual, reference = (
        [output, *torch.autograd.grad(output, [tiles, layer.weight, layer.bias], output_gradient)]
        for output in (layer(tiles), F.linear(tiles, layer.weight, layer.bias))
    )
    for value, expected in zip(actual, reference, strict=True):
        assert 0 < (value - expected).norm() < 0.01 * expected.norm()


def test_tile_linear_uses_float32_in_eval_mode(layer):
    tiles = torch.randn(100, 48)
    assert torch.equal(layer.eval()(tiles), F.linear(tiles, layer.weight, layer.bias))

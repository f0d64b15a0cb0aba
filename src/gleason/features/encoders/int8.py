"""Quantisation of a ResNet to 8 bits, in the form that OpenVINO compiles to integer kernels.

The activation ranges ship with the package, so every machine builds the same network.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval, parametrize

from gleason.features.encoders.network import TileNetwork

MAX_WEIGHT = 127
# Without VNNI, pairs of products are summed in 16 bits, which bright pixels would overflow.
MAX_STEM_WEIGHT = 63


def measure_activation_ranges(network: TileNetwork, tiles: Iterable[Tensor]) -> dict[str, float]:
    """Return each ReLU's maximum output, averaged over (H, W, 3) uint8 `tiles`, by module name."""
    maxima: dict[str, list[float]] = defaultdict(list)

    def record_maximum(name: str, _: nn.Module, __: object, output: Tensor) -> None:
        maxima[name].append(output.max().item())

    for name, module in network.body.model.named_modules():
        if isinstance(module, nn.ReLU):
            module.register_forward_hook(partial(record_maximum, name))
    for tile in tiles:
        network(tile[None])
    return {name: round(sum(values) / len(values), 4) for name, values in maxima.items()}


def quantise_network(network: TileNetwork, ranges: Mapping[str, float]) -> TileNetwork:
    """Fake-quantise the input, weights and ReLU outputs of `network`, in place.

    Args:
        network: A timm ResNet.
        ranges: The result of `measure_activation_ranges`.

    Returns:
        `network`.
    """
    resnet = network.body.model
    _fold_batch_norms(resnet)
    stem, *convolutions = (module for module in resnet.modules() if isinstance(module, nn.Conv2d))
    _quantise_weights(stem, MAX_STEM_WEIGHT)
    for convolution in convolutions:
        _quantise_weights(convolution, MAX_WEIGHT)
    min_input = (-network.mean / network.std).min().item()
    max_input = ((255 - network.mean) / network.std).max().item()
    stem.register_forward_pre_hook(
        lambda _, inputs: _quantise_activations(inputs[0], min_input, max_input)
    )
    for name, maximum in ranges.items():
        resnet.get_submodule(name).register_forward_hook(
            lambda _, __, output, maximum=maximum: _quantise_activations(output, 0, maximum)
        )
    return network


def round_preserving_sums(rows: Tensor) -> Tensor:
    """Round the (N, K) `rows` to integers so that each row's sum changes by at most 0.5.

    The values with the largest rounding errors are rounded the other way. A filter's inputs are
    mostly positive, so a changed sum would bias its output; this correction needs no data.
    """
    rounded = rows.round()
    errors = rows - rounded
    sum_errors = errors.sum(1, keepdim=True).round()
    rank = (-errors * sum_errors.sign()).argsort(dim=1, stable=True).argsort(dim=1)
    return rounded + sum_errors.sign() * (rank < sum_errors.abs())


def _fold_batch_norms(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for (name, layer), (next_name, next_layer) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
                parent.add_module(name, fuse_conv_bn_eval(layer, next_layer))
                parent.add_module(next_name, nn.Identity())


def _quantise_activations(values: Tensor, minimum: float, maximum: float) -> Tensor:
    scale = (maximum - minimum) / 255
    return torch.fake_quantize_per_tensor_affine(values, scale, round(-minimum / scale), 0, 255)


def _quantise_weights(convolution: nn.Conv2d, max_weight: int) -> None:
    filters = convolution.weight.detach().flatten(1).double()
    scales = filters.abs().amax(1, keepdim=True).clamp_min(1e-8) / max_weight
    rounded = round_preserving_sums(filters / scales) * scales
    convolution.weight.data = rounded.float().view_as(convolution.weight)
    quantiser = _WeightQuantiser(scales.flatten().float(), max_weight)
    parametrize.register_parametrization(convolution, "weight", quantiser)


class _WeightQuantiser(nn.Module):
    """Marks a weight tensor as integers with one scale per filter."""

    def __init__(self, scales: Tensor, max_weight: int) -> None:
        super().__init__()
        self.scales, self.max_weight = scales, max_weight

    def forward(self, weight: Tensor) -> Tensor:
        zero_points = torch.zeros(len(self.scales), dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(
            weight, self.scales, zero_points, 0, -self.max_weight, self.max_weight
        )

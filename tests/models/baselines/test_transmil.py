import pytest
import torch
import torch.nn.functional as F

from gleason.models.baselines.transmil import Ppeg
from gleason.models.layers.nystrom import NystromAttention
from tests.helpers.networks import assert_same_with_gradients, build_network, make_random_bag


def compute_reference_pinv(matrix):
    identity = torch.eye(256)
    z = matrix.mT / (matrix.sum(2).max() * matrix.sum(1).max())
    for _ in range(6):
        az = matrix @ z
        z = z @ (13 * identity - az @ (15 * identity - az @ (7 * identity - az))) / 4
    return z


def compute_reference_nystrom(layer, tokens):
    padded = F.pad(tokens, (0, 0, -len(tokens) % 256, 0))
    q, k, v = (x.view(len(padded), 8, -1).transpose(0, 1) for x in layer.qkv(padded).chunk(3, 1))
    q = q / q.shape[2] ** 0.5
    q_landmarks, k_landmarks = (x.unflatten(1, (256, -1)).mean(2) for x in (q, k))
    inverse = compute_reference_pinv((q_landmarks @ k_landmarks.mT).softmax(2))
    heads = (q @ k_landmarks.mT).softmax(2) @ (inverse @ ((q_landmarks @ k.mT).softmax(2) @ v))
    windows = F.pad(v, (0, 0, 16, 16)).unfold(1, 33, 1)
    heads = heads + torch.einsum("hndt,ht->hnd", windows, layer.taps)
    return layer.output(heads.transpose(0, 1).flatten(1))[-len(tokens) :]


def compute_reference_ppeg(ppeg, tokens, side):
    grid = tokens.T.reshape(-1, side, side)
    for size, layer in zip((7, 5, 3), ppeg.convolutions, strict=True):
        tokens = tokens + layer(F.pad(grid, [size // 2] * 4)).flatten(1).T
    return tokens


@pytest.mark.parametrize("count", [2, 301])
def test_nystrom_equals_reference_equations(count):
    torch.manual_seed(0)
    layer, tokens = NystromAttention(16, 0).double(), 3 * make_random_bag(count, 16).tiles.double()
    actual = torch.cat([layer(tokens), layer.attend_first_token(tokens)[0][None]])
    reference = compute_reference_nystrom(layer, tokens)
    reference = torch.cat([reference, reference[:1]])
    assert_same_with_gradients(actual, reference, layer.parameters(), atol=1e-4, rtol=1e-5)


def test_ppeg_equals_three_separate_convolutions():
    ppeg, tokens = Ppeg(4).double(), make_random_bag(25, 4, torch.float64).tiles
    assert_same_with_gradients(
        ppeg(tokens), compute_reference_ppeg(ppeg, tokens, 5), ppeg.parameters()
    )


@torch.no_grad()
def test_transmil_equals_two_full_layers():
    network, bag = build_network("transmil").eval(), make_random_bag(7)
    hidden = network.embed(bag.tiles)
    tokens = torch.cat([network.class_token, hidden, hidden[:2]])
    tokens = tokens + compute_reference_nystrom(network.first_layer, network.first_norm(tokens))
    tokens = torch.cat([tokens[:1], compute_reference_ppeg(network.ppeg, tokens[1:], 3)])
    tokens = tokens + compute_reference_nystrom(network.last_layer, network.last_norm(tokens))
    torch.testing.assert_close(network(bag).logits, network.head(tokens[0]))

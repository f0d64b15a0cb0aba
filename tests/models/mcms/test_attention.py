import pytest
import torch
import torch.nn.functional as F

from gleason.models.mcms.attention import MCMS
from tests.helpers.networks import assert_same_with_gradients, count_parameters, perturb_weights


def make_feature_map():
    torch.manual_seed(0)
    return torch.randn(2, 64, 6, 9, dtype=torch.float64, requires_grad=True)


def pool_spatially(features):
    return [pool(features, 1).flatten(1) for pool in (F.adaptive_avg_pool2d, F.adaptive_max_pool2d)]


def pool_channels(features):
    return torch.cat([features.max(1, keepdim=True).values, features.mean(1, keepdim=True)], 1)


@pytest.mark.parametrize("merge", ["avg", "max"])
def test_mcms_equals_reference_equations(merge):
    features, mcms = make_feature_map(), perturb_weights(MCMS(64, merge=merge).double())
    mean, maximum = pool_spatially(features)
    r16, r32, r64 = mcms.channel.mlps
    z = (r16(mean) + r32(mean) + r64(mean)) / 3 + r16(maximum).maximum(r32(maximum)).maximum(
        r64(maximum)
    )
    refined = features * z.sigmoid().view(2, 64, 1, 1)
    k3, k5, k7 = (branch(pool_channels(refined)) for branch in mcms.spatial.branches)
    s = (k3 + k5 + k7) / 3 if merge == "avg" else k3.maximum(k5).maximum(k7)
    reference = refined * s.sigmoid()
    assert_same_with_gradients(mcms(features), reference, [features, *mcms.parameters()])


@pytest.mark.parametrize("merge", ["avg", "max"])
def test_mcms_with_one_ratio_and_kernel_equals_cbam(merge):
    features, mcms = make_feature_map(), perturb_weights(MCMS(64, [16], [7], merge).double())
    (mlp,), (convolution,) = mcms.channel.mlps, mcms.spatial.branches
    refined = features * sum(map(mlp, pool_spatially(features))).sigmoid().view(2, 64, 1, 1)
    torch.testing.assert_close(
        mcms(features), refined * convolution(pool_channels(refined)).sigmoid()
    )


def test_mcms_has_expected_parameter_count():
    assert count_parameters(MCMS(1024).parameters()) == 232_732
    assert count_parameters(MCMS(2048, [16], [7]).parameters()) == 526_564


def test_mcms_max_merge_gives_tied_branches_gradients():
    features, mcms = make_feature_map(), MCMS(64, merge="max").double()
    mcms(features).square().sum().backward()
    assert all(norm.weight.grad.any() for _, norm in mcms.spatial.branches)

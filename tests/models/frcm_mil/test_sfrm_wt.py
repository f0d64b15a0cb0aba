import numpy as np
import pytest
import pywt
import torch

from gleason.models.frcm_mil.sfrm_wt import FeatureReconstruction, compute_dwt2, compute_idwt2
from tests.helpers.networks import assert_same_with_gradients, make_random_bag, perturb_weights


def test_dwt2_equals_pywavelets_and_is_invertible():
    maps = make_random_bag(3, 1024, torch.float64).tiles.view(3, 1, 32, 32)
    low, (horizontal, vertical, diagonal) = pywt.dwt2(maps.numpy(), "haar")
    expected = np.concatenate([low, vertical, horizontal, diagonal], 1)
    np.testing.assert_allclose(compute_dwt2(maps), expected, atol=1e-12)
    torch.testing.assert_close(compute_idwt2(compute_dwt2(maps)), maps)


@pytest.mark.parametrize("circular", [False, True])
def test_feature_reconstruction_starts_as_identity(circular):
    features = make_random_bag(5).tiles
    torch.testing.assert_close(FeatureReconstruction(64, circular)(features), features)


@pytest.mark.parametrize("circular", [False, True])
def test_feature_reconstruction_equals_reference_equations(circular):
    module = perturb_weights(FeatureReconstruction(64, circular).double())
    features = make_random_bag(5, dtype=torch.float64).tiles.requires_grad_()
    bands = compute_dwt2(features.view(5, 1, 8, 8))
    if circular:
        filtered = sum(
            bands.roll((i, j), (2, 3)) * module.modulation[:, i, j, None, None]
            for i in range(4)
            for j in range(4)
        )
    else:
        filtered = bands * module.modulation
    reference = compute_idwt2(filtered).flatten(1)
    assert_same_with_gradients(module(features), reference, [features, module.modulation])

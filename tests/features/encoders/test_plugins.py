import numpy as np
import pytest
import torch
from torch import nn

import gleason
from gleason.errors import ModelError, SettingsError
from gleason.features.encoders.encoder import resolve_encoder, resolve_stored_encoder
from gleason.features.encoders.network import TileNetwork
from gleason.features.encoders.plugins import register_encoder
from gleason.features.io.loading import read_tiles


def build_random_encoder():
    return nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.slow
def test_registered_local_class_encodes_in_worker(synthetic_cohort, tmp_path):
    class MeanColour(nn.Module):
        def forward(self, pixels):
            return pixels.mean((2, 3))

    register_encoder("colour", MeanColour(), input_size=32, mean=(0.5,) * 3, std=(0.25,) * 3)
    slide = synthetic_cohort / "slides" / "core00.tiff"
    gleason.extract(slide, out=tmp_path / "features", encoder="colour")
    gleason.extract(slide, out=tmp_path / "pixels", encoder="pixels", tile_mpp=4, tile_size=32)
    tiles, pixels = (read_tiles(tmp_path / name / "core00.h5") for name in ("features", "pixels"))
    assert tiles.fingerprint.encoder == "plugin:colour"
    darkest = (pixels.values[0].mean((0, 1)) / 255 - 0.5) / 0.25
    np.testing.assert_allclose(tiles.values[tiles.values.sum(1).argmin()], darkest, atol=0.15)


def test_plugin_digest_follows_weights_and_version():
    module, digests = build_random_encoder(), []
    for network, version in [
        (module, "1"),
        (module, "1"),
        (module, "2"),
        (build_random_encoder(), "1"),
    ]:
        register_encoder("mine", network, version=version)
        digests.append(resolve_encoder("mine").weights)
    assert digests[0] == digests[1]
    assert len(set(digests)) == 3
    assert module.training
    assert module[0].weight.requires_grad


def test_entry_point_provides_encoder(tmp_path, monkeypatch):
    metadata_directory = tmp_path / "example-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: example\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[gleason.encoders]\nplain = torch.nn:Flatten\nsized = example_encoders\n"
    )
    (tmp_path / "example_encoders.py").write_text(
        "from torch import nn\n"
        "from gleason.features.encoders.plugins import register_encoder\n"
        "register_encoder('sized', nn.Flatten, input_size=16)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    tiles = torch.zeros(1, 32, 32, 3, dtype=torch.uint8)
    for name, size in [("plain", 224), ("sized", 16)]:
        assert TileNetwork(resolve_encoder(name))(tiles).shape == (1, 3 * size**2)


@pytest.mark.parametrize("name", ["absent", "torch.nn:Flatten"])
def test_missing_plugin_is_named_and_never_imported(name):
    with pytest.raises(ModelError, match=f"'{name}' is a plug-in that is not available"):
        resolve_stored_encoder(f"plugin:{name}", "00", None)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (build_random_encoder, "different weights each time"),
        (nn.Identity, r"expected a tensor of shape \(2, D\), got \(2, 3, 16, 16\)"),
        (dict, "expected a torch.nn.Module, got dict"),
    ],
)
def test_invalid_plugin_network_is_rejected(factory, message):
    register_encoder("mine", factory, input_size=16)
    with pytest.raises(ModelError, match=message):
        TileNetwork(resolve_encoder("mine"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "uni2"}, "built-in"),
        ({"network": "module:Class"}, "network must be"),
        ({"input_size": 0}, "input_size"),
        ({"std": (1, 0, 1)}, "std must be positive"),
    ],
)
def test_register_encoder_rejects_invalid_argument(arguments, message):
    with pytest.raises(SettingsError, match=message):
        register_encoder(**{"name": "mine", "network": nn.Flatten} | arguments)

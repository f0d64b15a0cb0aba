import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from gleason.errors import ModelError
from gleason.features.encoders.encoder import resolve_encoder
from gleason.features.encoders.network import TileNetwork
from tests.helpers.cohorts import save_encoder

SMALL_VIT = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 8,
    "image_size": 32,
    "patch_size": 16,
}


def save_transformers_model(directory, model_type, auto_class="AutoModel", **settings):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(model_type, **settings or SMALL_VIT)
    getattr(transformers, auto_class).from_config(config).save_pretrained(directory)
    preprocessing = {"size": 32, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (directory / "preprocessor_config.json").write_text(json.dumps(preprocessing))


def edit_weights(directory, edit):
    path = directory / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(edit(weights), path, {"format": "pt"})


def edit_config(directory, **values):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def load_network(directory):
    return TileNetwork(resolve_encoder(str(directory)))


@pytest.mark.parametrize(
    ("model_type", "auto_class", "settings"),
    [
        ("vit", "AutoModelForImageClassification", {}),
        ("vit_mae", "AutoModelForPreTraining", SMALL_VIT | {"decoder_num_hidden_layers": 1}),
        ("dinov2_with_registers", "AutoModel", {}),
        ("clip_vision_model", "AutoModel", {}),
        ("resnet", "AutoModelForImageClassification", {"hidden_sizes": [8], "depths": [1]}),
    ],
)
def test_tile_network_accepts_complete_backbone(tmp_path, model_type, auto_class, settings):
    save_transformers_model(tmp_path, model_type, auto_class, **settings)
    assert load_network(tmp_path)(torch.zeros(3, 32, 32, 3, dtype=torch.uint8)).shape == (3, 8)


@pytest.mark.parametrize(
    "edit",
    [
        lambda weights: {name: w for name, w in weights.items() if ".1." not in name},
        lambda weights: {f"teacher.{name}": w for name, w in weights.items()},
    ],
    ids=["missing layer", "renamed tensors"],
)
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_tile_network_rejects_random_weights(tmp_path, library, edit):
    save_encoder(tmp_path) if library == "timm" else save_transformers_model(tmp_path, "dinov2")
    edit_weights(tmp_path, edit)
    with pytest.raises(ModelError, match="left random"):
        load_network(tmp_path)


def test_tile_network_rejects_register_tokens_of_remote_code(tmp_path):
    save_transformers_model(tmp_path, "dinov2")
    edit_weights(tmp_path, lambda w: w | {"embeddings.register_tokens": torch.zeros(1, 4, 8)})
    with pytest.raises(ModelError, match=r"does not use.*register_tokens"):
        load_network(tmp_path)
    edit_config(tmp_path, num_register_tokens=4)
    with pytest.raises(ModelError, match="num_register_tokens=4"):
        load_network(tmp_path)


def test_tile_network_rejects_unused_timm_layer(tmp_path):
    save_encoder(tmp_path)
    edit_weights(tmp_path, lambda weights: weights | {"layer1.0.ls1.gamma": torch.ones(8)})
    with pytest.raises(ModelError, match=r"does not use.*ls1\.gamma"):
        load_network(tmp_path)

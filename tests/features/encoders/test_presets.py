"""Each preset, on a small random-weight copy, against the way its publisher loads it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision import transforms

from gleason.features.encoders.encoder import resolve_encoder
from gleason.features.encoders.network import TileNetwork
from gleason.features.encoders.presets import PRESETS, find_preset, get_canonical_name

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
SYMMETRIC = (0.5,) * 3, (0.5,) * 3

SMALL = {"embed_dim": 24, "depth": 1, "num_heads": 2}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
UNI = {"init_values": 1e-5, "dynamic_img_size": True}
UNI2 = UNI | SWIGLU | {"reg_tokens": 8, "no_embed_class": True, "mlp_ratio": 2.66667 * 2}
VIRCHOW = {"init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": ""}
VIRCHOW2 = VIRCHOW | {"reg_tokens": 4}


def pool_class_token(tokens):
    return tokens[:, 0] if tokens.ndim == 3 else tokens


def pool_from(first_patch):
    return lambda tokens: torch.cat([tokens[:, 0], tokens[:, first_patch:].mean(1)], 1)


# By preset: the architecture, the `model_args` of config.json, the arguments that the caller
# must add, the normalisation and the pooling.
TIMM_RECIPES = {
    "uni2": ("vit_giant_patch14_224", {}, UNI2, IMAGENET, pool_class_token),
    "virchow": ("vit_huge_patch14_224", VIRCHOW, SWIGLU, IMAGENET, pool_from(1)),
    "virchow-cls": ("vit_huge_patch14_224", VIRCHOW, SWIGLU, IMAGENET, pool_class_token),
    "virchow2": ("vit_huge_patch14_224", VIRCHOW2, SWIGLU, IMAGENET, pool_from(5)),
    "virchow2-cls": ("vit_huge_patch14_224", VIRCHOW2, SWIGLU, IMAGENET, pool_class_token),
    "h0-mini": ("vit_base_patch14_reg4_dinov2", VIRCHOW2, SWIGLU, BIOPTIMUS, pool_class_token),
    "gigapath": ("vit_giant_patch14_dinov2", {"patch_size": 16}, {}, IMAGENET, pool_class_token),
    **dict.fromkeys(
        ["uni", "mstar", "digepath"], ("vit_large_patch16_224", {}, UNI, IMAGENET, pool_class_token)
    ),
    **dict.fromkeys(
        ["h-optimus-0", "h-optimus-1"],
        ("vit_giant_patch14_reg4_dinov2", {}, {"init_values": 1e-5}, BIOPTIMUS, pool_class_token),
    ),
    **{
        name: (architecture, {}, {}, normalisation, pool_class_token)
        for name, architecture, normalisation in [
            ("lunit-s16", "vit_small_patch16_224", LUNIT),
            ("lunit-s8", "vit_small_patch8_224", LUNIT),
            ("kaiko-s16", "vit_small_patch16_224", SYMMETRIC),
            ("kaiko-s8", "vit_small_patch8_224", SYMMETRIC),
            ("kaiko-b16", "vit_base_patch16_224", SYMMETRIC),
            ("kaiko-b8", "vit_base_patch8_224", SYMMETRIC),
            ("kaiko-l14", "vit_large_patch14_reg4_dinov2", SYMMETRIC),
        ]
    },
}
TRANSFORMERS_RECIPES = {
    "phikon": ("vit", {"add_pooling_layer": False}, IMAGENET, pool_class_token),
    "phikon-v2": ("dinov2", {}, IMAGENET, pool_class_token),
    "midnight": ("dinov2", {}, SYMMETRIC, pool_from(1)),
    "midnight-cls": ("dinov2", {}, SYMMETRIC, pool_class_token),
}


def randomise_weights(model):
    """Layer scales start near zero, which would hide the blocks from the comparison."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.2)
    return model.eval()


def assert_matches_reference(name, directory, normalisation, encode):
    size = 256 if name == "gigapath" else 224
    tile = np.random.default_rng(0).integers(0, 256, (size, size, 3), np.uint8)
    steps = [
        transforms.CenterCrop(224),
        transforms.ToTensor(),
        transforms.Normalize(*normalisation),
    ]
    expected = encode(transforms.Compose(steps)(Image.fromarray(tile))[None])
    actual = TileNetwork(resolve_encoder(f"{name}={directory}"))(torch.tensor(tile[None]))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", TIMM_RECIPES)
def test_timm_preset_matches_publisher(name, tmp_path, monkeypatch):
    architecture, model_args, caller_args, normalisation, pool = TIMM_RECIPES[name]
    model_args = model_args | SMALL | {"img_size": 224}
    model = timm.create_model(architecture, num_classes=0, **model_args | caller_args)
    save_file(randomise_weights(model).state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": architecture, "model_args": model_args, "pretrained_cfg": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    small_preset = replace(PRESETS[name], timm_options={**PRESETS[name].timm_options, **SMALL})
    monkeypatch.setitem(PRESETS, name, small_preset)
    assert_matches_reference(name, tmp_path, normalisation, lambda pixels: pool(model(pixels)))


@pytest.mark.parametrize("name", TRANSFORMERS_RECIPES)
def test_transformers_preset_matches_publisher(name, tmp_path):
    transformers = pytest.importorskip("transformers")
    model_type, model_args, normalisation, pool = TRANSFORMERS_RECIPES[name]
    config = transformers.AutoConfig.for_model(
        model_type, hidden_size=24, num_hidden_layers=1, num_attention_heads=2, intermediate_size=24
    )
    model = randomise_weights(transformers.AutoModel.from_config(config, **model_args))
    model.save_pretrained(tmp_path)
    assert_matches_reference(
        name, tmp_path, normalisation, lambda pixels: pool(model(pixels).last_hidden_state)
    )


def test_every_preset_has_reference():
    assert {*TIMM_RECIPES, *TRANSFORMERS_RECIPES, "resnet50"} == set(PRESETS)


def test_uni2_options_give_published_parameter_count():
    with torch.device("meta"):
        options = {**PRESETS["uni2"].timm_options, **SWIGLU, "num_classes": 0}
        model = timm.create_model("vit_giant_patch14_224", **options)
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6) == 681


def test_find_preset_accepts_repository_names():
    assert find_preset("hf-hub:bioptimus/H-optimus-1") is PRESETS["h-optimus-1"]
    assert find_preset("paige-ai/Virchow2").pooling == "class+mean"
    assert find_preset("resnet50.tv_in1k").pooling == "layer3"
    assert find_preset("resnet18.a1_in1k").repository == "timm/resnet18.a1_in1k"


def test_canonical_name_selects_same_preset():
    for preset in PRESETS.values():
        assert find_preset(get_canonical_name(preset)) is preset

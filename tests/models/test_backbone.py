import pytest
import timm
import torch
from pydantic import ValidationError

from gleason.errors import ModelError, SettingsError
from gleason.models.backbone import attach
from tests.helpers.networks import build_network, perturb_weights


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("test_resnet", ["layer3", "layer4"]),
        ("test_efficientnet", ["blocks.1", "blocks.4"]),
        ("test_convnext", ["stages.0", "stages.3"]),
    ],
)
def test_attach_preserves_output_until_gates_change(name, stages):
    torch.manual_seed(0)
    cnn, images = timm.create_model(name).eval(), torch.randn(2, 3, 64, 64)
    before = cnn.forward_features(images)
    modules = attach(cnn, stages)
    assert len(modules) == 2
    for module in modules:
        assert torch.equal(cnn.forward_features(images), before)
        perturb_weights(module, 1)
        before, unperturbed = cnn.forward_features(images), before
        assert not torch.equal(before, unperturbed)


def test_attach_preserves_training_mode_and_statistics():
    cnn = timm.create_model("test_resnet")
    attach(cnn, ["layer4"])
    assert all(module.training for module in cnn.modules())
    assert cnn.bn1.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"stages": ["layer9"]}, SettingsError, "'layer9'.*layer1, layer2, layer3, layer4"),
        ({"frozen": 5}, SettingsError, "has 4 stages"),
        ({"backbone": "resnet5"}, SettingsError, "not a timm CNN"),
        ({"backbone": "test_vit"}, SettingsError, "not a timm CNN"),
        ({"backbone": "local-dir:weights"}, ValidationError, "pattern"),
        ({"kernels": [4]}, SettingsError, "odd"),
    ],
)
def test_mosaic_network_rejects_invalid_settings(settings, error, message):
    with pytest.raises(error, match=message):
        build_network("mcms", 3, **{"backbone": "test_resnet"} | settings)


def test_freeze_stages_keeps_later_stages_and_attention_trainable():
    backbone = build_network("mcms", 3, backbone="test_resnet", frozen=3).reader.backbone
    for name, weight in backbone.named_parameters():
        assert weight.requires_grad == name.startswith(("layer4", "layer3.mcms"))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext"])
def test_load_backbone_reproduces_timm_features(name):
    network, reference = (
        build_network("mcms", 3, backbone=name),
        perturb_weights(timm.create_model(name)).eval(),
    )
    network.load_backbone(reference.state_dict())
    reference.reset_classifier(0, "")
    mosaic = torch.randint(256, (1, 64, 64, 3), dtype=torch.uint8)
    mean, std = (torch.tensor(reference.pretrained_cfg[key]) for key in ("mean", "std"))
    features = reference(((mosaic / 255 - mean) / std).permute(0, 3, 1, 2))
    torch.testing.assert_close(network.reader(mosaic)[0], network.reader.head(features))


def test_load_backbone_rejects_weights_of_other_architecture():
    network = build_network("mcms", 3, backbone="test_resnet")
    with pytest.raises(ModelError, match="do not match the backbone"):
        network.load_backbone(timm.create_model("test_convnext").state_dict())


def test_pretrained_backbone_is_none_unless_pretrained():
    with torch.device("meta"):
        assert build_network("mcms", 3).pretrained_backbone == "timm/resnet50.tv_in1k"
    assert (
        build_network("mcms", 3, backbone="test_resnet", pretrained=False).pretrained_backbone
        is None
    )

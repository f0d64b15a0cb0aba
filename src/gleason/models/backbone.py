"""timm CNNs: building one, attaching MCMS to its stages, freezing it and loading its weights."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import timm
import torch
from torch import Tensor, nn

from gleason.errors import ModelError, SettingsError
from gleason.models.mcms.attention import KERNELS, MCMS, RATIOS, Merge

PROBE_SIZE = 96


class AttendedStage(nn.Module):
    """A stage, then MCMS, then a fixed gain of 4 that cancels the two initial gates of 1/2.

    So attaching changes no output, and a pretrained network's BatchNorm statistics stay valid.
    """

    def __init__(self, stage: nn.Module, mcms: MCMS) -> None:
        super().__init__()
        self.attended_stage, self.mcms = stage, mcms

    def forward(self, features: Tensor) -> Tensor:
        attended: Tensor = self.mcms(self.attended_stage(features))
        return attended.mul_(4)


def attach(
    cnn: nn.Module,
    stages: Sequence[str],
    ratios: Sequence[int] = RATIOS,
    kernels: Sequence[int] = KERNELS,
    merge: Merge = "avg",
) -> list[MCMS]:
    """Insert an MCMS module after each named stage of a CNN, in place.

    Args:
        cnn: The network to modify.
        stages: Submodule names, such as "layer4" (ResNet), "blocks.6" (EfficientNet) or
            "stages.3" (ConvNeXt).
        ratios: The reduction ratios of the channel gate.
        kernels: The odd kernel sizes of the spatial gate.
        merge: How the spatial branches are combined: "avg" or "max".

    Returns:
        The new modules, in execution order.

    Raises:
        SettingsError: If a stage does not exist, or `kernels` or `merge` is invalid.
    """
    parameter = next(cnn.parameters())
    modules = []
    for name, channels in _probe_output_channels(cnn, stages).items():
        mcms = MCMS(channels, ratios, kernels, merge).to(parameter).train(cnn.training)
        cnn.set_submodule(name, AttendedStage(cnn.get_submodule(name), mcms))
        modules.append(mcms)
    return modules


def _probe_output_channels(cnn: nn.Module, stages: Sequence[str]) -> dict[str, int]:
    """Return each stage's channel count, in execution order, by running a blank image."""
    channels: dict[str, int] = {}
    with ExitStack() as restore, torch.no_grad():
        for name, module in cnn.named_modules():
            restore.callback(setattr, module, "training", module.training)
            if name and name in stages:
                hook = module.register_forward_hook(
                    lambda _, __, output, name=name: channels.update({name: output.shape[1]})
                )
                restore.enter_context(hook)
        cnn.eval()(next(cnn.parameters()).new_zeros(1, 3, PROBE_SIZE, PROBE_SIZE))
    if unknown := [name for name in stages if name not in channels]:
        choices = ", ".join(list_stage_names(cnn))
        raise SettingsError(f"stages: the backbone has no {unknown[0]!r}. Choose from: {choices}.")
    return channels


def list_stage_names(cnn: nn.Module) -> list[str]:
    """Return the names of the stages in timm's `feature_info` for `cnn`, without the stem."""
    return [stage["module"] for stage in getattr(cnn, "feature_info", []) if stage["reduction"] > 2]


def build_backbone(name: str) -> Any:
    """Build the timm CNN `name` with random weights. It returns its last map, (B, C, h, w).

    Raises:
        SettingsError: If `name` is not a timm CNN that accepts any image size.
    """
    message = f"backbone={name!r} is not a timm CNN that accepts any image size. Try resnet50."
    try:
        cnn = timm.create_model(name, num_classes=0, global_pool="")
        with torch.no_grad():
            shape = cnn.eval()(torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE)).shape
    except (RuntimeError, AssertionError, ValueError) as error:
        raise SettingsError(message) from error
    if len(shape) != 4 or shape[1] != cnn.head_hidden_size:
        raise SettingsError(message)
    return cnn.train()


def freeze_stages(cnn: nn.Module, count: int) -> None:
    """Disable the gradients of the stem and the first `count` stages of `cnn`; of none if 0.

    Raises:
        SettingsError: If `cnn` has fewer than `count` stages.
    """
    names = list_stage_names(cnn)
    if count > len(names):
        raise SettingsError(f"frozen={count}, but the backbone has {len(names)} stages.")
    if count == 0:
        return
    last_frozen = list(cnn.get_submodule(names[count - 1]).modules())[-1]
    for module in cnn.modules():
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
        if module is last_frozen:
            break


def load_weights(cnn: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load timm's `weights` into `cnn`, which may have MCMS attached and no classifier.

    Raises:
        ModelError: If a tensor is missing from `weights` or has another shape.
    """
    state = cnn.state_dict()
    for name, tensor in state.items():
        timm_name = name.replace(".attended_stage.", ".")
        if ".mcms." in name or name.endswith("num_batches_tracked"):
            continue
        if timm_name not in weights or weights[timm_name].shape != tensor.shape:
            raise ModelError(
                f"The weights do not match the backbone: expected a tensor {timm_name!r} of "
                f"shape {tuple(tensor.shape)}."
            )
        state[name] = weights[timm_name]
    cnn.load_state_dict(state)

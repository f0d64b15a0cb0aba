"""Encoders that users supply as PyTorch modules."""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gleason.errors import ModelError, SettingsError
from gleason.features.encoders.names import LOCAL_ENCODER, PIXELS
from gleason.features.encoders.presets import IMAGENET, PRESETS, Normalisation
from gleason.runtime.plugins import PluginRegistry
from gleason.slides.tiling.config import SIZE_RANGE

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class EncoderPlugin:
    """The arguments of `register_encoder`."""

    name: str
    network: "nn.Module | Callable[[], nn.Module]"
    input_size: int
    normalisation: Normalisation
    version: str

    def build_module(self) -> "nn.Module":
        """Return the module, in evaluation mode. A registered instance is copied.

        Raises:
            ModelError: The factory fails, or does not return a module.
        """
        from torch import nn

        try:
            network = self.network
            module = deepcopy(network) if isinstance(network, nn.Module) else network()
        except Exception as error:  # The factory is the user's code.
            raise ModelError(
                f"Encoder '{self.name}' cannot be built: {type(error).__name__}: {error}"
            ) from error
        if not isinstance(module, nn.Module):
            raise ModelError(
                f"Encoder '{self.name}': expected a torch.nn.Module, got {type(module).__name__}."
            )
        return module.to("cpu").float().eval()

    def compute_digest(self, module: "nn.Module") -> str:
        """Return a digest of the name, the version, and the parameters and buffers of `module`."""
        digest = hashlib.sha256(f"{self.name}\0{self.version}".encode())
        for name, tensor in (*module.named_parameters(), *module.named_buffers()):
            digest.update(name.encode())
            digest.update(tensor.numpy(force=True).tobytes())
        return digest.hexdigest()[:16]


def register_encoder(
    name: str,
    network: "nn.Module | Callable[[], nn.Module]",
    *,
    input_size: int = 224,
    mean: Sequence[float] = IMAGENET.mean,
    std: Sequence[float] = IMAGENET.std,
    version: str = "1",
) -> None:
    """Make a PyTorch module available as `encoder=name`, in this process and its workers.

    Feature files and models store the name and a digest of the weights, and no code. To grade
    with such a model, register the same encoder first, or install a package that declares it in
    the entry-point group `gleason.encoders`.

    Args:
        name: The encoder's name: letters, digits, `_`, `.` and `-`.
        network: A module that maps normalised RGB tiles, (B, 3, input_size, input_size) float32,
            to (B, D) features; or a function without arguments that returns such a module, with
            the same weights on every call.
        input_size: The width to which each tile is resized, in pixels.
        mean: The mean to subtract from each channel, for values in [0, 1].
        std: The standard deviation by which each channel is then divided.
        version: Change it when the module's code changes its output. Cached features are
            identified by the name, this version and the weights.

    Raises:
        SettingsError: An argument is invalid, or `name` is that of a built-in encoder.
    """
    if str(name).lower() in (*PRESETS, PIXELS, LOCAL_ENCODER):
        raise SettingsError(f"'{name}' is the name of a built-in encoder. Choose another name.")
    if not callable(network):
        raise SettingsError(
            f"network must be a torch.nn.Module, or a function that returns one; got {network!r}."
        )
    min_size, max_size = SIZE_RANGE
    if not isinstance(input_size, int) or not min_size <= input_size <= max_size:
        raise SettingsError(f"input_size must be from {min_size} to {max_size}; got {input_size}.")
    if len(mean) != 3 or len(std) != 3 or min(std) <= 0:
        raise SettingsError(
            f"mean and std must have 3 values, and std must be positive; got {mean} and {std}."
        )
    plugin = EncoderPlugin(
        name=name,
        network=network,
        input_size=input_size,
        normalisation=Normalisation(tuple(map(float, mean)), tuple(map(float, std))),
        version=str(version),
    )
    ENCODER_PLUGINS.register(name, plugin)


ENCODER_PLUGINS: PluginRegistry[EncoderPlugin] = PluginRegistry(
    "gleason.encoders", register_encoder
)


def get_encoder_plugin(name: str) -> EncoderPlugin:
    """Return the registered or installed encoder called `name`.

    Raises:
        ModelError: There is no such plug-in, or it cannot be loaded.
    """
    if plugin := ENCODER_PLUGINS.find(name):
        return plugin
    raise ModelError(
        f"Encoder '{name}' is a plug-in that is not available. Install the package that provides "
        f"it (entry-point group gleason.encoders), or call gleason.register_encoder('{name}', ...) "
        "first."
    )

"""An encoder as a PyTorch module that maps the pixels of tiles to features."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from textwrap import shorten
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gleason.errors import ModelError
from gleason.features.encoders.encoder import Encoder, EncoderLibrary
from gleason.features.encoders.names import PLUGIN_PREFIX
from gleason.features.encoders.plugins import get_encoder_plugin
from gleason.formatting import format_truncated_list

# Tensors that do not affect the features.
_UNUSED_SUFFIXES = ("mask_token", "num_batches_tracked", "position_ids", "_index", "attn_mask")
_CLASSIFIER_NAMES = ("head", "head_dist", "fc", "classifier", "classif", "last_linear")


class TileNetwork(nn.Module):
    """(B, H, W, 3) uint8 -> (B, D) float32. Tiles are resized to the encoder's input.

    Raises:
        ModelError: The network cannot be built, or its weights do not match it.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.size, self.crop_size = encoder.size, encoder.preset.crop_size
        self.register_buffer("mean", 255 * torch.tensor(encoder.normalisation.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(encoder.normalisation.std).view(3, 1, 1))
        try:
            self.body = _BODY_CLASSES[encoder.library](encoder)
        except ModelError:
            raise
        except Exception as error:  # Each library raises whatever its model's code raises.
            cause = shorten(str(error), 200)
            raise ModelError(f"{encoder.name}: cannot be loaded as an encoder: {cause}") from error
        self.eval().requires_grad_(False)

    def forward(self, tiles: Tensor) -> Tensor:
        pixels = tiles.permute(0, 3, 1, 2).float()
        if pixels.shape[-1] != self.size:
            # With antialiasing, this equals Pillow's bilinear filter.
            pixels = F.interpolate(pixels, self.size, mode="bilinear", antialias=True)
        if self.crop_size:
            start = (self.size - self.crop_size) // 2
            crop = slice(start, start + self.crop_size)
            pixels = pixels[..., crop, crop]
        features: Tensor = self.body((pixels - self.mean) / self.std)
        return features.float()


class _Body(nn.Module):
    """Normalised (B, 3, H, W) float32 -> (B, D)."""

    model: Any

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.pooling = encoder.preset.pooling


class _TimmBody(_Body):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        import timm
        from timm.layers.mlp import SwiGLUPacked

        options: dict[str, Any] = {**encoder.preset.timm_options, "num_classes": 0}
        if encoder.preset.swiglu:
            options |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
        with _record_incompatible_keys() as (missing_keys, unexpected_keys):
            self.model = timm.create_model(f"local-dir:{encoder.directory}", True, **options)
        _check_loaded_weights(encoder, self.model, missing_keys, unexpected_keys)
        if self.pooling == "layer3":
            self.model.layer4 = nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        if self.pooling == "class+mean":
            tokens = self.model.forward_features(pixels)
            return _pool_class_and_mean(tokens, self.model.num_prefix_tokens)
        features: Tensor = self.model(pixels)
        return features[:, 0] if features.ndim == 3 else features


class _TransformersBody(_Body):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        try:
            import transformers
        except ImportError as error:
            raise ModelError(
                f"{encoder.name}: needs Transformers. Install gleason's `transformers` extra."
            ) from error

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model, report = transformers.AutoModel.from_pretrained(
            encoder.directory,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
        if hasattr(model.config, "mask_ratio"):  # A masked autoencoder would drop random patches.
            model.config.mask_ratio = 0.0
        self.model = getattr(model, "vision_model", model)
        tensor_names = self.model.state_dict()
        self.has_class_token = any(
            name.endswith(("cls_token", "class_embedding")) for name in tensor_names
        )
        self.register_count = getattr(model.config, "num_register_tokens", 0) or 0
        if self.register_count and not any("register" in name for name in tensor_names):
            raise ModelError(
                f"{encoder.name}: config.json has num_register_tokens={self.register_count}, but "
                f"Transformers' '{model.config.model_type}' has none. The model needs its "
                "repository's own code; load it yourself and use gleason.register_encoder."
            )
        prefix = "" if self.model is model else "vision_model."
        missing_keys = [
            key
            for key in report["missing_keys"]
            if key.startswith(prefix) and not (self.has_class_token and key.startswith("pooler."))
        ]
        unexpected_keys = [
            key.removeprefix(f"{model.base_model_prefix}.") for key in report["unexpected_keys"]
        ]
        _check_loaded_weights(encoder, model, missing_keys, unexpected_keys)

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.model(pixel_values=pixels)
        hidden: Tensor = output.last_hidden_state
        if self.pooling == "class+mean":
            return _pool_class_and_mean(hidden, 1 + self.register_count)
        if self.has_class_token:
            return hidden[:, 0]
        if (pooled := output.get("pooler_output")) is not None:
            return torch.flatten(pooled, 1)
        return hidden.mean((2, 3) if hidden.ndim == 4 else 1)


class _PluginBody(_Body):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        plugin = get_encoder_plugin(encoder.name.removeprefix(PLUGIN_PREFIX))
        self.model = plugin.build_module()
        if plugin.compute_digest(self.model) != encoder.weights:
            raise ModelError(
                f"Encoder '{plugin.name}' has different weights each time that it is built. Load "
                "its weights in the factory function, or register a module instance."
            )
        input_shape = (2, 3, encoder.size, encoder.size)
        with torch.no_grad():
            output = self.model(torch.zeros(input_shape))
        if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != 2:
            actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ModelError(
                f"Encoder '{plugin.name}': for an input of shape {input_shape}, expected a tensor "
                f"of shape (2, D), got {actual}."
            )

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.model(pixels.contiguous())
        return features


_BODY_CLASSES: dict[EncoderLibrary, type[_Body]] = {
    EncoderLibrary.TIMM: _TimmBody,
    EncoderLibrary.TRANSFORMERS: _TransformersBody,
    EncoderLibrary.PLUGIN: _PluginBody,
}


@contextmanager
def _record_incompatible_keys() -> Iterator[tuple[set[str], set[str]]]:
    """Collect the missing and unexpected keys of `load_state_dict` on modules built in the body.

    timm loads non-strictly whenever it drops a classifier, and does not return these keys.
    """
    missing_keys: set[str] = set()
    unexpected_keys: set[str] = set()

    def record_keys(_: nn.Module, keys: Any) -> None:
        missing_keys.update(keys.missing_keys)
        unexpected_keys.update(keys.unexpected_keys)

    with ExitStack() as hooks:

        def watch_module(parent: nn.Module, *_: object) -> None:
            hooks.enter_context(parent.register_load_state_dict_post_hook(record_keys))

        hooks.enter_context(
            nn.modules.module.register_module_module_registration_hook(watch_module)
        )
        yield missing_keys, unexpected_keys


def _check_loaded_weights(
    encoder: Encoder, model: nn.Module, missing_keys: Iterable[str], unexpected_keys: Iterable[str]
) -> None:
    """Refuse a network with randomly initialised tensors, or without layers that it had."""
    if missing := sorted(key for key in missing_keys if not key.endswith(_UNUSED_SUFFIXES)):
        raise ModelError(
            f"{encoder.name}: the weight files lack tensors that would be left random "
            f"({format_truncated_list(missing, 3)}). Use the complete weights for its config.json."
        )
    # Other unexpected tensors belong to task heads and decoders.
    backbone_names = dict(model.named_children()).keys() - _CLASSIFIER_NAMES
    if unused := sorted(
        key
        for key in unexpected_keys
        if key.partition(".")[0] in backbone_names or key.startswith(("reg_token", "register_"))
        if not key.endswith(_UNUSED_SUFFIXES)
    ):
        raise ModelError(
            f"{encoder.name}: the network in config.json does not use some of the weights "
            f"({format_truncated_list(unused, 3)}), so its features would be wrong. Use a preset "
            "(--encoder PRESET=DIRECTORY), or load it yourself and use gleason.register_encoder."
        )


def _pool_class_and_mean(tokens: Tensor, prefix_count: int) -> Tensor:
    """Concatenate the class token and the mean of the patch tokens, which follow the registers."""
    return torch.cat([tokens[:, 0], tokens[:, prefix_count:].mean(1)], 1)

"""Resolution of an encoder's name to its weights and preprocessing.

PyTorch is imported only for plug-ins.
"""

from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from gleason.errors import ModelError
from gleason.features.encoders.local_directories import (
    list_local_directories,
    record_local_directory,
)
from gleason.features.encoders.names import PLUGIN_PREFIX, split_local_name
from gleason.features.encoders.plugins import ENCODER_PLUGINS, get_encoder_plugin
from gleason.features.encoders.presets import (
    PRESETS,
    Normalisation,
    Preset,
    find_preset,
    get_canonical_name,
)
from gleason.runtime.weights import (
    CONFIG_NAME,
    PREPROCESSOR_CONFIG_NAME,
    compute_weights_digest,
    fetch_weights,
    find_weight_files,
    is_transformers_config,
    read_config,
)

LARGE_ENCODER_BYTES = 1 << 30
_INT8_RANGES_PATH = Path(__file__).with_name("int8_ranges.json")


class EncoderLibrary(Enum):
    """What builds an encoder's network."""

    TIMM = auto()
    TRANSFORMERS = auto()
    PLUGIN = auto()


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """A resolved encoder.

    Attributes:
        name: A name that `resolve_encoder` maps to this encoder.
        library: What builds the network.
        directory: The directory of its files; None for a plug-in.
        weights: The digest of its weights.
        weight_bytes: Their size.
        preset: How the network is built and pooled.
        size: The width to which tiles are resized, in pixels.
        normalisation: The input normalisation.
    """

    name: str
    library: EncoderLibrary
    directory: Path | None
    weights: str
    weight_bytes: int
    preset: Preset
    size: int
    normalisation: Normalisation

    @property
    def preprocessing(self) -> str:
        """A description that is stored in fingerprints and compared. Its wording is fixed."""
        mean, std = (" ".join(f"{value:g}" for value in rgb) for rgb in self.normalisation)
        crop = f", centre crop to {self.preset.crop_size} px" if self.preset.crop_size else ""
        pooling = self.preset.pooling
        return f"bilinear to {self.size} px{crop}, mean {mean}, std {std}, {pooling} pooling"

    @property
    def is_large(self) -> bool:
        return self.weight_bytes > LARGE_ENCODER_BYTES

    @property
    def int8_ranges(self) -> dict[str, float] | None:
        """The upper bound of each ReLU's output, if the encoder is calibrated for int8."""
        ranges: dict[str, dict[str, float]] = read_config(_INT8_RANGES_PATH)
        return ranges.get(self.preset.repository)


def resolve_encoder(name: str) -> Encoder:
    """Resolve the value of `--encoder`, downloading the weights if necessary.

    Args:
        name: In order of precedence: a preset, `PRESET=DIRECTORY`, a plug-in, a directory, or a
            timm or Hugging Face model.

    Raises:
        ModelError: The encoder is not found, or is not a vision model.
    """
    return resolve_local_encoder(name) or _resolve_hub_encoder(find_preset(name))


def resolve_local_encoder(name: str) -> Encoder | None:
    """Resolve `name` as `resolve_encoder` does if it is a plug-in or a directory; else None."""
    preset_name, _, location = name.partition("=")
    if name in PRESETS:
        return None
    if preset_name in PRESETS and location:
        directory = Path(location).expanduser().resolve()
        encoder = _read_encoder(f"{preset_name}={directory}", directory, PRESETS[preset_name])
    elif name.startswith(PLUGIN_PREFIX) or ("/" not in name and ENCODER_PLUGINS.find(name)):
        return _resolve_plugin_encoder(name.removeprefix(PLUGIN_PREFIX))
    elif Path(name).expanduser().is_dir():
        directory = Path(name).expanduser().resolve()
        encoder = _read_encoder(str(directory), directory, Preset(str(directory)))
    elif Path(name).is_absolute() or name.startswith((".", "~")):
        raise ModelError(f"--encoder {name}: is not a directory. Check the path.")
    else:
        return None
    record_local_directory(encoder.weights, directory)
    return encoder


def resolve_stored_encoder(name: str, weights: str | None, preprocessing: str | None) -> Encoder:
    """Resolve the encoder that a model or a feature file names.

    Args:
        name: The stored name.
        weights: The stored digest, by which a local encoder's directory is found.
        preprocessing: The stored preprocessing, if any.

    Raises:
        ModelError: The encoder is not available on this machine.
    """
    if name.startswith(PLUGIN_PREFIX):
        return _resolve_plugin_encoder(name.removeprefix(PLUGIN_PREFIX))
    if parts := split_local_name(name):
        return _find_local_encoder(*parts, weights, preprocessing)
    encoder = _resolve_hub_encoder(find_preset(name))
    if preprocessing not in (None, encoder.preprocessing):
        # The features may have been extracted before this repository had a preset.
        with suppress(ModelError):
            plain = _resolve_hub_encoder(Preset(encoder.preset.repository), name)
            if plain.preprocessing == preprocessing:
                return plain
    return encoder


def _find_local_encoder(
    prefix: str, location: str, weights: str | None, preprocessing: str | None
) -> Encoder:
    for directory in (Path(location), *list_local_directories(weights or "")):
        if directory.is_absolute() and directory.is_dir():
            with suppress(ModelError):
                encoder = resolve_encoder(f"{prefix}{directory}")
                if encoder.weights == weights and preprocessing in (None, encoder.preprocessing):
                    return encoder
    raise ModelError(
        f"These features need a local encoder (weights {weights}) that was not found on this "
        f"machine. Copy its directory here, and pass --encoder {prefix}DIRECTORY."
    )


def _resolve_hub_encoder(preset: Preset, name: str | None = None) -> Encoder:
    directory = fetch_weights(preset.repository, needs_preprocessor=preset.normalisation is None)
    return _read_encoder(name or get_canonical_name(preset), directory, preset)


def _resolve_plugin_encoder(name: str) -> Encoder:
    plugin = get_encoder_plugin(name)
    module = plugin.build_module()
    return Encoder(
        name=PLUGIN_PREFIX + name,
        library=EncoderLibrary.PLUGIN,
        directory=None,
        weights=plugin.compute_digest(module),
        weight_bytes=sum(parameter.nbytes for parameter in module.parameters()),
        preset=Preset(PLUGIN_PREFIX + name),
        size=plugin.input_size,
        normalisation=plugin.normalisation,
    )


def _read_encoder(name: str, directory: Path, preset: Preset) -> Encoder:
    weight_files = find_weight_files(directory)
    if not weight_files:
        raise ModelError(f"{name}: holds no model.safetensors or pytorch_model.bin.")
    try:
        config = read_config(directory / CONFIG_NAME)
        is_transformers = is_transformers_config(config)
        if preset.size and preset.normalisation:
            size, normalisation = preset.size, preset.normalisation
        elif is_transformers:
            size, normalisation = _read_transformers_preprocessing(directory)
        else:
            size, normalisation = _parse_timm_preprocessing(config)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(
            f"{name}: is not a timm or Transformers vision model ({error}). It needs config.json, "
            "and for Transformers preprocessor_config.json, with its input size, mean and std."
        ) from error
    return Encoder(
        name=name,
        library=EncoderLibrary.TRANSFORMERS if is_transformers else EncoderLibrary.TIMM,
        directory=directory,
        weights=compute_weights_digest(weight_files),
        weight_bytes=sum(file.stat().st_size for file in weight_files),
        preset=preset,
        size=size,
        normalisation=normalisation,
    )


def _parse_timm_preprocessing(config: dict[str, Any]) -> tuple[int, Normalisation]:
    config = config.get("pretrained_cfg", config)
    return config["input_size"][-1], Normalisation(tuple(config["mean"]), tuple(config["std"]))


def _read_transformers_preprocessing(directory: Path) -> tuple[int, Normalisation]:
    config = read_config(directory / PREPROCESSOR_CONFIG_NAME)
    size = config.get("crop_size") or config["size"]
    if isinstance(size, dict):
        size = min(filter(None, size.values()))
    if not config.get("do_normalize", True):
        return size, Normalisation((0, 0, 0), (1, 1, 1))
    return size, Normalisation(tuple(config["image_mean"]), tuple(config["image_std"]))

"""Published encoders whose configuration files do not fully describe how to load them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from gleason.extraction_config import DEFAULT_ENCODER

# These strings are part of fingerprints.
Pooling = Literal["default", "layer3", "class+mean"]


class Normalisation(NamedTuple):
    """The mean and standard deviation of each RGB channel, for values in [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Preset:
    """How an encoder's publisher loads it. A field that is None comes from its config files.

    Attributes:
        repository: The Hugging Face repository.
        size: The width to which tiles are resized, in pixels.
        crop_size: The width of a centre crop after resizing, if the publisher applies one.
        normalisation: The input normalisation.
        pooling: How the network's output is reduced to one vector.
        swiglu: Whether a timm model uses packed SwiGLU layers with SiLU.
        timm_options: Further arguments for `timm.create_model`.
        feature_dim: The number of features per tile.
        aliases: The names that TRIDENT and STAMP record for these weights.
        is_pathology_model: Whether the weights were trained on histology.
    """

    repository: str
    size: int | None = None
    crop_size: int | None = None
    normalisation: Normalisation | None = None
    pooling: Pooling = "default"
    swiglu: bool = False
    timm_options: Mapping[str, object] = field(default_factory=dict, hash=False)
    feature_dim: int | None = None
    aliases: tuple[str, ...] = ()
    is_pathology_model: bool = False


IMAGENET = Normalisation((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_SYMMETRIC = Normalisation((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
_BIOPTIMUS = Normalisation((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
_LUNIT = Normalisation((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464))

_UNI_OPTIONS = {"init_values": 1e-5, "dynamic_img_size": True}
_UNI2_OPTIONS = _UNI_OPTIONS | {
    "img_size": 224,
    "patch_size": 14,
    "depth": 24,
    "num_heads": 24,
    "embed_dim": 1536,
    "mlp_ratio": 2.66667 * 2,
    "reg_tokens": 8,
    "no_embed_class": True,
}
_H_OPTIMUS_OPTIONS = {"init_values": 1e-5, "dynamic_img_size": False}


def _define_vit(
    repository: str, feature_dim: int, normalisation: Normalisation, *aliases: str
) -> Preset:
    """Define a pathology vision transformer that takes 224 px tiles and gives its class token."""
    return Preset(
        repository,
        size=224,
        normalisation=normalisation,
        feature_dim=feature_dim,
        aliases=aliases,
        is_pathology_model=True,
    )


def _define_kaiko(architecture: str, feature_dim: int, alias: str) -> Preset:
    repository = f"1aurent/{architecture}.kaiko_ai_towards_large_pathology_fms"
    preset = _define_vit(repository, feature_dim, _SYMMETRIC, alias)
    return replace(preset, timm_options={"dynamic_img_size": True})


_VIRCHOW = replace(
    _define_vit("paige-ai/Virchow", 1280, IMAGENET, "virchow", "virchow-full"), swiglu=True
)
_VIRCHOW2 = replace(
    _define_vit("paige-ai/Virchow2", 1280, IMAGENET, "virchow2", "virchow2-cls"), swiglu=True
)
_MIDNIGHT = _define_vit("kaiko-ai/midnight", 1536, _SYMMETRIC, "midnight12k")

# A repository's name selects the first of its presets.
PRESETS = {
    "resnet50": Preset(DEFAULT_ENCODER, pooling="layer3", feature_dim=1024, aliases=("resnet50",)),
    "uni": replace(
        _define_vit("MahmoodLab/UNI", 1024, IMAGENET, "uni_v1", "uni"), timm_options=_UNI_OPTIONS
    ),
    "uni2": replace(
        _define_vit("MahmoodLab/UNI2-h", 1536, IMAGENET, "uni_v2", "uni2"),
        swiglu=True,
        timm_options=_UNI2_OPTIONS,
    ),
    "virchow": replace(_VIRCHOW, pooling="class+mean", feature_dim=2560),
    "virchow-cls": _VIRCHOW,
    "virchow2": replace(_VIRCHOW2, pooling="class+mean", feature_dim=2560),
    "virchow2-cls": _VIRCHOW2,
    "h-optimus-0": replace(
        _define_vit("bioptimus/H-optimus-0", 1536, _BIOPTIMUS, "hoptimus0", "h-optimus-0"),
        timm_options=_H_OPTIMUS_OPTIONS,
    ),
    "h-optimus-1": replace(
        _define_vit("bioptimus/H-optimus-1", 1536, _BIOPTIMUS, "hoptimus1", "h-optimus-1"),
        timm_options=_H_OPTIMUS_OPTIONS,
    ),
    "h0-mini": replace(_define_vit("bioptimus/H0-mini", 768, _BIOPTIMUS, "h0-mini"), swiglu=True),
    "gigapath": replace(
        _define_vit("prov-gigapath/prov-gigapath", 1536, IMAGENET, "gigapath"),
        size=256,
        crop_size=224,
    ),
    "mstar": replace(
        _define_vit("Wangyh/mSTAR", 1024, IMAGENET, "mstar"), timm_options=_UNI_OPTIONS
    ),
    "digepath": replace(
        _define_vit("xtxx/Digepath", 1024, IMAGENET, "digepath"), timm_options=_UNI_OPTIONS
    ),
    "phikon": _define_vit("owkin/phikon", 768, IMAGENET, "phikon"),
    "phikon-v2": _define_vit("owkin/phikon-v2", 1024, IMAGENET, "phikon_v2"),
    "midnight": replace(_MIDNIGHT, pooling="class+mean", feature_dim=3072),
    "midnight-cls": _MIDNIGHT,
    "lunit-s16": _define_vit("1aurent/vit_small_patch16_224.lunit_dino", 384, _LUNIT),
    "lunit-s8": _define_vit("1aurent/vit_small_patch8_224.lunit_dino", 384, _LUNIT, "lunit-vits8"),
    "kaiko-s16": _define_kaiko("vit_small_patch16_224", 384, "kaiko-vits16"),
    "kaiko-s8": _define_kaiko("vit_small_patch8_224", 384, "kaiko-vits8"),
    "kaiko-b16": _define_kaiko("vit_base_patch16_224", 768, "kaiko-vitb16"),
    "kaiko-b8": _define_kaiko("vit_base_patch8_224", 768, "kaiko-vitb8"),
    "kaiko-l14": _define_kaiko("vit_large_patch14_reg4_dinov2", 1024, "kaiko-vitl14"),
}


def find_preset(name: str) -> Preset:
    """Return the preset with this name or repository, or else one that overrides nothing."""
    name = name.removeprefix("hf-hub:").removeprefix("hf_hub:")
    if preset := PRESETS.get(name.lower()):
        return preset
    repository = name if "/" in name else f"timm/{name}"
    matches = (p for p in PRESETS.values() if p.repository.lower() == repository.lower())
    return next(matches, Preset(repository))


def get_canonical_name(preset: Preset) -> str:
    """Return the name to store for `preset`: its repository, unless that selects another one."""
    if find_preset(preset.repository) == preset:
        return preset.repository
    return next(name for name, candidate in PRESETS.items() if candidate == preset)

"""The built-in methods, and the registration of plug-in methods.

This module does not import PyTorch, so listing or checking a built-in name is fast.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Self

from gleason.errors import SettingsError
from gleason.runtime.plugins import PluginRegistry

if TYPE_CHECKING:
    from gleason.models.base import Network

Overrides = Mapping[str, object]


@dataclass(frozen=True)
class Method:
    """A network class, with overrides of its defaults. A preset is a method like any other.

    Attributes:
        network: The `Network` subclass, or its name as "module:Class". The module is looked up
            in `gleason.models` first, and then on the import path.
        settings: Overrides of the network's settings.
        recipe: Overrides of the network's recipe.
        tile_size: The tile size that the method requires, if any.
        folds: The default number of cross-validation folds.
        pixels: Whether bags hold the tiles' pixels instead of their features.
    """

    network: "str | type[Network]"
    settings: Overrides = field(default_factory=dict)
    recipe: Overrides = field(default_factory=dict)
    tile_size: int | None = None
    folds: int = 5
    pixels: bool = False

    def import_network_class(self) -> "type[Network]":
        """Return the network class. Raises `SettingsError` if it cannot be imported."""
        if not isinstance(self.network, str):
            return self.network
        package = self.network.partition(":")[0].partition(".")[0]
        prefix = "gleason.models." if find_spec(f"gleason.models.{package}") else ""
        try:
            network_class: type[Network] = resolve_name(prefix + self.network)
        except (ImportError, AttributeError, ValueError) as error:
            raise SettingsError(f"Network {self.network!r} cannot be imported: {error}.") from error
        return network_class

    def override_settings(self, **settings: object) -> Self:
        """Return a copy of the method with `settings` added to its overrides."""
        return replace(self, settings={**self.settings, **settings})


FRCM = Method("frcm_mil.network:FrcmMil")
FRCM_PAPER = replace(
    FRCM.override_settings(standardise=False),
    recipe={
        "epochs": 100,
        "batch": 1,
        "learning_rate": 1e-4,
        "weight_decay": 4e-4,
        "schedule": "constant",
        "keep": "loss",
        "patience": 20,
        "min_epochs": 52,
    },
)

MOSAIC = Method("mcms.network:MosaicNetwork", pixels=True)
MOSAIC_PAPER = replace(
    MOSAIC.override_settings(
        loss="ce", all_tissue=False, frozen=0, stain_augmentation=0, batch_norm="batch"
    ),
    recipe={"epochs": 30, "batch": 15, "learning_rate": 3e-4, "warmup_factor": 10, "keep": "qwk"},
    folds=1,
)
CBAM: Overrides = {"ratios": (16,), "kernels": (7,)}

METHODS: dict[str, Method] = {
    "frcm-mil": FRCM,
    "pattern-mil": Method("pattern_mil.network:PatternMil"),
    "abmil": Method("baselines.abmil:Abmil"),
    "clam-sb": Method("baselines.clam:Clam"),
    "clam-mb": Method("baselines.clam:Clam", {"multi_branch": True}),
    "dsmil": Method("baselines.dsmil:Dsmil"),
    "transmil": Method("baselines.transmil:TransMil"),
    "mean-pool": Method("baselines.pooling:Pooling"),
    "max-pool": Method("baselines.pooling:Pooling", {"pool": "max"}),
    "linear": Method("baselines.linear:Ridge"),
    "mcms": MOSAIC,
    "cbam": MOSAIC.override_settings(**CBAM),
    "resnet50": MOSAIC.override_settings(stages=()),
    "resnet101": MOSAIC.override_settings(stages=(), backbone="resnet101.tv_in1k"),
    # FRCM-MIL's presets and ablations.
    "frcm-mil-paper": FRCM_PAPER,
    "frcm-mil-literal": replace(FRCM_PAPER.override_settings(filter="circular"), tile_size=1024),
    "frcm-mil-model0": Method("frcm_mil.selector:Selector"),
    "frcm-mil-model1": FRCM.override_settings(query="none"),
    "frcm-mil-model2": FRCM.override_settings(query="top", filter="none"),
    "frcm-mil-model3": FRCM.override_settings(query="top"),
    "frcm-mil-model4": FRCM,
    "frcm-mil-mean-query": FRCM.override_settings(query="mean"),
    "frcm-mil-circular": FRCM.override_settings(filter="circular"),
    "frcm-mil-keep50": FRCM.override_settings(keep_percent=50),
    "frcm-mil-keep70": FRCM.override_settings(keep_percent=70),
    "frcm-mil-keep100": FRCM.override_settings(keep_percent=100),
    # The MCMS paper's best model, and the rows of its Table 2.
    "mcms-paper": MOSAIC_PAPER,
    "table2-resnet50": MOSAIC_PAPER.override_settings(stages=()),
    "table2-resnet101": MOSAIC_PAPER.override_settings(stages=(), backbone="resnet101.tv_in1k"),
    "table2-cbam-layer4": MOSAIC_PAPER.override_settings(stages=("layer4",), **CBAM),
    "table2-cbam-layer34": MOSAIC_PAPER.override_settings(**CBAM),
    "table2-mcms-layer4-max": MOSAIC_PAPER.override_settings(stages=("layer4",), merge="max"),
    "table2-mcms-layer34-max": MOSAIC_PAPER.override_settings(merge="max"),
    "table2-mcms-layer4-avg": MOSAIC_PAPER.override_settings(stages=("layer4",)),
    "table2-mcms-layer34-avg": MOSAIC_PAPER,
}

METHOD_SETS: dict[str, tuple[str, ...]] = {
    "mcms-table2": tuple(name for name in METHODS if name.startswith("table2-")),
    "frcm-comparison": (
        *("linear", "max-pool", "mean-pool", "abmil", "clam-sb", "clam-mb", "dsmil", "transmil"),
        "frcm-mil",
    ),
    "frcm-ablation": (
        *(f"frcm-mil-model{number}" for number in range(5)),
        *("frcm-mil-mean-query", "frcm-mil-circular"),
        *(f"frcm-mil-keep{percent}" for percent in (50, 70, 100)),
    ),
}


def register_method(name: str, method: "type[Network] | Method") -> None:
    """Make a network available as `method=name`, in this process and its workers.

    A model file stores only `name`. To grade with it, register the method first, or install a
    package that declares it in the entry-point group `gleason.methods`.

    Args:
        name: The method's name: letters, digits, `_`, `.` and `-`.
        method: A subclass of `gleason.models.base.Network`, or a `Method` that also overrides its
            settings or recipe.

    Raises:
        SettingsError: `name` is invalid or built in, or `method` is not a network.
    """
    from gleason.models.base import Network

    if name in METHODS or name in METHOD_SETS:
        raise SettingsError(f"Method {name!r} is built in. Choose another name.")
    method = method if isinstance(method, Method) else Method(method)
    network_class = method.import_network_class()
    if not (isinstance(network_class, type) and issubclass(network_class, Network)):
        raise SettingsError(
            f"Method {name!r} must subclass gleason.models.base.Network; got {network_class!r}."
        )
    _PLUGINS.register(name, replace(method, network=network_class))


_PLUGINS: PluginRegistry[Method] = PluginRegistry("gleason.methods", register_method)


def find_method(name: str) -> Method:
    """Return the built-in or plug-in method called `name`.

    Raises:
        SettingsError: There is no such method.
        ModelError: Its plug-in cannot be loaded.
    """
    if method := METHODS.get(name) or _PLUGINS.find(name):
        return method
    raise SettingsError(
        f"Unknown method {name!r}. If it is a plug-in, install its package or call "
        f"gleason.register_method first. Known methods: "
        f"{', '.join([*METHODS, *_PLUGINS.list_names()])}."
    )

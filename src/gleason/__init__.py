"""Grade prostate cancer (ISUP 0-5) from H&E whole-slide images."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gleason.features.encoders.plugins import register_encoder
    from gleason.grading.model import load_model
    from gleason.models.mcms.attention import MCMS
    from gleason.models.registry import register_method
    from gleason.version import __version__
    from gleason.workflows.adapt import adapt
    from gleason.workflows.compare import compare
    from gleason.workflows.demo import demo
    from gleason.workflows.evaluate import evaluate
    from gleason.workflows.export import export
    from gleason.workflows.extract import extract
    from gleason.workflows.grade import grade
    from gleason.workflows.inspect import inspect
    from gleason.workflows.suggest import suggest
    from gleason.workflows.train import train
    from gleason.workflows.view import view

# These libraries send usage data unless it is disabled before they are imported.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1"
)
# OpenMP's idle threads spin for milliseconds by default, which makes training many times slower
# when another process shares the cores. PyTorch reads this variable when it is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")

__all__ = [
    "MCMS",
    "__version__",
    "adapt",
    "compare",
    "demo",
    "evaluate",
    "export",
    "extract",
    "grade",
    "inspect",
    "load_model",
    "register_encoder",
    "register_method",
    "suggest",
    "train",
    "view",
]

# Every other public name is a verb, defined in the workflow module of the same name.
_MODULES = {
    "MCMS": "models.mcms.attention",
    "__version__": "version",
    "load_model": "grading.model",
    "register_encoder": "features.encoders.plugins",
    "register_method": "models.registry",
}


def __getattr__(name: str) -> object:
    """Import a public name on first use, so that `import gleason` loads no dependency."""
    if name not in __all__:
        raise AttributeError(f"module 'gleason' has no attribute {name!r}")
    return getattr(import_module(f"gleason.{_MODULES.get(name, f'workflows.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__

"""The record of how a run, a model or a result was produced."""

import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from gleason.files import compute_value_digest
from gleason.version import __version__

_LIBRARIES = ("torch", "timm", "openvino", "numpy", "scipy", "scikit-learn", "openslide-python")
_REDACTED_PATH = "<path>"


def build_provenance(
    *,
    options: object,
    seed: int | None = None,
    labels: Iterable[tuple[str, int]] | None = None,
) -> dict[str, Any]:
    """Describe the software, settings and labels behind an output.

    The record holds no slide id and no local path, so it can be shared with a model.

    Args:
        options: The resolved configuration: a dataclass or a mapping, which may be nested.
            Every `os.PathLike` value in it is redacted.
        seed: The random seed, if the output depends on one.
        labels: (slide id, grade) pairs, in any order. Only their digest is recorded.

    Returns:
        A JSON object with the keys `version`, `date`, `seed`, `options`, `libraries` and
        `labels_digest`.
    """
    libraries = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            libraries[name] = version(name)
    return {
        "version": __version__,
        "date": datetime.now(UTC).date().isoformat(),
        "seed": seed,
        "options": _redact_paths(options),
        "libraries": libraries,
        "labels_digest": None if labels is None else compute_value_digest(sorted(labels)),
    }


def _redact_paths(value: object) -> object:
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _redact_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redact_paths(item) for item in value]
    return _REDACTED_PATH if isinstance(value, os.PathLike) else value

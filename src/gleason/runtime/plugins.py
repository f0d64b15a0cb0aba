"""Registries of user-supplied code, which reach worker processes as well.

A plug-in is registered by a call in the user's program, or by an entry point of an installed
package. Stored files refer to it only by name, so they cannot cause an arbitrary import.
"""

import pickle
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from gleason.errors import GleasonError, ModelError, SettingsError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

Plugin = TypeVar("Plugin")

# Both are indexed by entry-point group and name. A worker unpickles a plug-in on first use, so
# jobs that need none do not import PyTorch.
PluginSnapshot = dict[str, dict[str, bytes]]
_registered: defaultdict[str, dict[str, Any]] = defaultdict(dict)
_received: PluginSnapshot = {}

_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")


@dataclass(frozen=True)
class PluginRegistry(Generic[Plugin]):
    """The plug-ins of one kind.

    Attributes:
        entry_point_group: The group in which installed packages declare them.
        register_entry_point: Called with an entry point's name and object, unless importing its
            module has registered that name already. It must call `register`.
    """

    entry_point_group: str
    register_entry_point: Callable[[str, Any], object]

    def register(self, name: str, plugin: Plugin) -> None:
        """Register `plugin` as `name`, replacing an earlier registration.

        Raises:
            SettingsError: `name` has characters other than letters, digits, `_`, `.` and `-`.
        """
        if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
            raise SettingsError(
                f"A plug-in's name must consist of letters, digits, '_', '.' and '-'; got {name!r}."
            )
        _registered[self.entry_point_group][name] = plugin

    def find(self, name: str) -> Plugin | None:
        """Return the plug-in called `name`, or None if there is none.

        Raises:
            ModelError: The plug-in exists, but cannot be loaded.
        """
        registered = _registered[self.entry_point_group]
        try:
            if name not in registered:
                if (data := _received.get(self.entry_point_group, {}).get(name)) is not None:
                    return cast(Plugin, _unpickle_plugin(data))
                for entry_point in self._find_entry_points().select(name=name):
                    target = entry_point.load()
                    if name not in registered:
                        self.register_entry_point(name, target)
        except GleasonError:
            raise
        except Exception as error:  # Importing runs the plug-in's own code.
            raise ModelError(
                f"Plug-in '{name}' ({self.entry_point_group}) cannot be loaded: "
                f"{type(error).__name__}: {error}"
            ) from error
        return cast("Plugin | None", registered.get(name))

    def list_names(self) -> list[str]:
        """Return the sorted names of all plug-ins, without importing any."""
        group = self.entry_point_group
        names = {*_registered[group], *_received.get(group, {}), *self._find_entry_points().names}
        return sorted(names)

    def _find_entry_points(self) -> "EntryPoints":
        from importlib.metadata import entry_points

        return entry_points(group=self.entry_point_group)


def export_plugins() -> PluginSnapshot:
    """Serialise this process's registrations for `import_plugins` in a worker.

    Classes and functions of the user's script or notebook are serialised by value.
    """
    return {
        group: {name: _pickle_plugin(name, plugin) for name, plugin in plugins.items()}
        for group, plugins in _registered.items()
    }


def import_plugins(snapshot: PluginSnapshot) -> None:
    """Make the registrations in the parent process's `snapshot` available in this worker."""
    _received.clear()
    _received.update(snapshot)


def _pickle_plugin(name: str, plugin: object) -> bytes:
    """Defer a failure to the jobs that use the plug-in, so that other jobs are unaffected."""
    import cloudpickle

    try:
        return cast(bytes, cloudpickle.dumps(plugin))
    except Exception as error:  # noqa: BLE001 - `__reduce__` may raise anything
        return pickle.dumps(
            ModelError(
                f"Plug-in '{name}' cannot be sent to a worker process ({error}). Define it in an "
                "importable module, or remove its references to open files and locks."
            )
        )


@lru_cache(maxsize=8)
def _unpickle_plugin(data: bytes) -> object:
    plugin = pickle.loads(data)
    if isinstance(plugin, ModelError):
        raise plugin
    return plugin

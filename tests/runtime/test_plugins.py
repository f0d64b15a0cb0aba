import threading

import pytest

from gleason.errors import ModelError, SettingsError
from gleason.runtime.executor import JobExecutor
from gleason.runtime.resources import WorkerResources
from tests.helpers.jobs import PLUGINS, PluginJob


def run_plugin_job(name):
    return JobExecutor("cpu").run("Plug-in", [PluginJob(name)], [WorkerResources("cpu", 1)])


def test_plugin_closure_reaches_worker_despite_unpicklable_plugin():
    value, lock = 42, threading.Lock()
    PLUGINS.register("closure", lambda: value)
    PLUGINS.register("unpicklable", lambda: lock.locked())
    assert run_plugin_job("closure") == [42]
    with pytest.raises(ModelError, match="'unpicklable' cannot be sent to a worker"):
        run_plugin_job("unpicklable")


def test_plugin_registry_loads_only_requested_entry_point(tmp_path, monkeypatch):
    metadata_directory = tmp_path / "example-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: example\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[gleason.tests]\nworking = builtins:int\nbroken = absent_module:build\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert PLUGINS.list_names() == ["broken", "working"]
    assert (PLUGINS.find("working"), PLUGINS.find("os:system")) == (int, None)
    with pytest.raises(ModelError, match=r"'broken'.*absent_module"):
        PLUGINS.find("broken")


@pytest.mark.parametrize("name", ["", "a/b", "module:name", "a=b"])
def test_plugin_registry_rejects_invalid_name(name):
    with pytest.raises(SettingsError, match="name"):
        PLUGINS.register(name, int)

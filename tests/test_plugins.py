"""docs/plugins.md, followed in a separate package."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import gleason
from gleason.errors import SettingsError
from gleason.models.baselines.pooling import Pooling
from gleason.models.registry import Method
from gleason.training import scheduler
from tests.helpers.cohorts import read_rows, train_on_bags

PAGE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", PAGE))


def install_package(directory):
    """Write the files that `pip install` would, without downloading a build backend."""
    project = tomllib.loads(BLOCKS["toml"])["project"]
    metadata = directory / "mylab-1.0.dist-info"
    metadata.mkdir(parents=True)
    (directory / "mylab.py").write_text(BLOCKS["python"])
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mylab\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n{name} = {target}\n"
            for group, entries in project["entry-points"].items()
            for name, target in entries.items()
        )
    )


@pytest.mark.slow
def test_installed_plugins_train_and_grade(synthetic_cohort, tmp_path):
    install_package(tmp_path / "site")
    for name in ("labels.csv", "slides"):
        (tmp_path / name).symlink_to(synthetic_cohort / name)
    search_path = [str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    for line in BLOCKS["sh"].splitlines():
        command = [sys.executable, "-m", *shlex.split(line)]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    grades = [int(row["isup_grade"]) for row in read_rows(tmp_path / "graded" / "grades.csv")]
    assert grades == [0, 1, 5] * 4
    assert b"mylab" not in (tmp_path / "run" / "model.safetensors").read_bytes()
    with pytest.raises(SettingsError, match=r"'top-tiles'.*install its package"):
        gleason.load_model(tmp_path / "run")


def test_method_defined_in_script_trains_in_worker_processes(bags, tmp_path, monkeypatch):
    script = {"__name__": "__main__"}
    exec(BLOCKS["python"], script)
    gleason.register_method("top-tiles", script["TopTiles"])
    monkeypatch.setattr(scheduler, "MIN_STEPS_FOR_WORKERS", 0)
    assert train_on_bags(bags, tmp_path, method="top-tiles", epochs=5).qwk > 0.9


def test_method_resolves_module_outside_gleason(tmp_path, monkeypatch):
    install_package(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert Method("mylab:TopTiles").import_network_class().__name__ == "TopTiles"


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("abmil", Pooling, "built in"),
        ("../up", Pooling, "letters, digits"),
        ("mine", dict, "must subclass"),
        ("mine", Method("no_such_module:Top"), "cannot be imported"),
    ],
)
def test_register_method_rejects_invalid_registration(name, method, message):
    with pytest.raises(SettingsError, match=message):
        gleason.register_method(name, method)

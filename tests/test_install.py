"""The Makefile selects PyTorch's build. Stub packages are served from local indexes."""

import os
import shutil
import socket
import subprocess
import sysconfig
import threading
import venv
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which("make") and find_spec("pip")), reason="no make or pip"),
]

DEFAULT_BUILD = {"torch-9.1", "torchvision-1.1", "cuda_libraries-1"}
# The CPU index is a release behind, and has a torch for which it has no torchvision.
CPU_BUILD = {"torch-9.0+cpu", "torchvision-1.0+cpu"}
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import shutil

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("project/project-1-py3-none-any.whl", wheel_directory)
    return "project-1-py3-none-any.whl"
"""


def write_wheel(index_directory, name, version, *requirements):
    directory = index_directory / name.replace("_", "-")
    directory.mkdir(parents=True, exist_ok=True)
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    with zipfile.ZipFile(directory / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        prefix = f"{name}-{version}.dist-info"
        wheel.writestr(f"{prefix}/METADATA", "\n".join(metadata))
        wheel.writestr(f"{prefix}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{prefix}/RECORD", "")


@pytest.fixture(scope="module")
def index_url(tmp_path_factory):
    """A server with the indexes `default`, `cpu` and `partial`, which lacks torchvision."""
    root = tmp_path_factory.mktemp("indexes")
    write_wheel(root / "default", "cuda_libraries", "1")
    write_wheel(root / "default", "torch", "9.1", "cuda-libraries")
    write_wheel(root / "default", "torchvision", "1.1", "torch==9.1")
    write_wheel(root / "cpu", "torch", "9.0+cpu")
    write_wheel(root / "cpu", "torch", "9.1+cpu")
    write_wheel(root / "cpu", "torchvision", "1.0+cpu", "torch==9.0")
    write_wheel(root / "partial", "torch", "9.1+cpu")
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run_install(directory, index_url, cpu_index_url, *, has_gpu=False):
    """Install a stub project with the Makefile, and return the dependencies that it received."""
    shutil.copy(Path(__file__).parent.parent / "Makefile", directory)
    (directory / "pyproject.toml").write_text(PYPROJECT)
    (directory / "backend.py").write_text(BACKEND)
    write_wheel(directory, "project", "1", "torch>=9", "torchvision")
    command = directory / "nvidia-smi"
    command.write_text(f"#!/bin/sh\necho {'GPU 0: stub' if has_gpu else 'No devices found.'}\n")
    command.chmod(0o755)
    # Linking this environment's pip is much faster than ensurepip.
    venv.create(directory / ".venv", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory / ".venv")}))
    pip_directory = Path(find_spec("pip").origin).parent
    for path in (pip_directory, *pip_directory.parent.glob("pip-*.dist-info")):
        (site / path.name).symlink_to(path)
    environment = {
        "PATH": f"{directory}{os.pathsep}{os.environ['PATH']}",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": f"{index_url}/default",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    }
    variables = ["PYTHON=true", f"TORCH_CPU_INDEX={cpu_index_url}", "TORCH_CPU_TIMEOUT=1"]
    subprocess.run(
        ["make", ".venv/installed", *variables], cwd=directory, env=environment, check=True
    )
    installed = {path.stem for path in site.glob("*.dist-info") if not path.is_symlink()}
    return installed ^ {"project-1"}


@pytest.mark.parametrize(
    ("index_name", "has_gpu", "expected"),
    [("cpu/", False, CPU_BUILD), ("cpu", True, DEFAULT_BUILD), ("partial", False, DEFAULT_BUILD)],
)
def test_make_installs_matching_torch_builds(tmp_path, index_url, index_name, has_gpu, expected):
    assert (
        run_install(tmp_path, index_url, f"{index_url}/{index_name}", has_gpu=has_gpu) == expected
    )


def test_make_falls_back_after_one_unanswered_request(tmp_path, index_url):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        cpu_index_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        assert run_install(tmp_path, index_url, cpu_index_url) == DEFAULT_BUILD
        listener.setblocking(False)
        listener.accept()[0].close()
        with pytest.raises(BlockingIOError):
            listener.accept()

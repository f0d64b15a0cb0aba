import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

COMMAND = [sys.executable, "-m", "gleason"]


def run_command(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=300)


def restore_sigint():
    """A shell starts background jobs with SIGINT ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "gleason", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "numpy", "pydantic", "openvino"}


@pytest.mark.parametrize(
    ("valid_count", "invalid_count", "status"), [(1, 0, 0), (1, 1, 1), (0, 1, 2), (0, 0, 2)]
)
def test_exit_status_reflects_failed_slides(
    synthetic_cohort, tmp_path, valid_count, invalid_count, status
):
    if valid_count:
        shutil.copy(synthetic_cohort / "slides" / "core00.tiff", tmp_path)
    if invalid_count:
        (tmp_path / "empty.svs").touch()
    result = run_command("inspect", tmp_path, "--out", tmp_path / "out")
    assert result.returncode == status
    assert "Traceback" not in result.stderr
    assert ("empty.svs" in result.stderr) == bool(invalid_count)


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
@pytest.mark.parametrize("stop", ["Ctrl-C", "kill"])
def test_interrupted_extract_leaves_no_process_and_resumes(
    synthetic_cohort, tiny_encoder, tmp_path, stop
):
    arguments = [
        "extract",
        synthetic_cohort / "slides",
        "--encoder",
        tiny_encoder,
        "--out",
        tmp_path,
    ]
    arguments += ["--tile-size", "32"]
    process = psutil.Popen(
        [*COMMAND, *arguments],
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=restore_sigint,
    )
    while not list(tmp_path.glob("*.h5")) and process.poll() is None:
        time.sleep(0.005)
    workers = process.children(recursive=True)
    if stop == "kill":
        process.kill()
    else:
        os.killpg(process.pid, signal.SIGINT)
    assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    assert not (tmp_path / "slides.csv").exists()
    alive = psutil.wait_procs(workers, timeout=5)[1]
    assert not [worker for worker in alive if worker.status() != psutil.STATUS_ZOMBIE]
    assert "12 ok" in run_command(*arguments).stdout


@pytest.mark.parametrize("second", [["--seed", "2"], ["--seed=2"]])
def test_command_rejects_repeated_single_valued_option(tmp_path, second):
    result = run_command("train", "labels.csv", "--out", tmp_path / "run", "--seed", "1", *second)
    assert (result.returncode, result.stderr) == (2, "Error: --seed takes one value; got 2.\n")


def test_quiet_hides_progress_but_not_warnings(synthetic_cohort, tmp_path):
    slide = synthetic_cohort / "slides" / "core00.tiff"
    arguments = ["inspect", slide, "--labels", synthetic_cohort / "labels.csv", "--out", tmp_path]
    assert "Inspecting" in run_command(*arguments).stderr
    stderr = run_command(*arguments, "--quiet").stderr
    assert "Inspecting" not in stderr
    assert "core01" in stderr

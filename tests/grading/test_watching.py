import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import tifffile
from PIL import Image

import gleason
from gleason.errors import OutputError, SettingsError
from gleason.extraction_config import ExtractionConfig
from gleason.grading.completeness import is_file_complete
from gleason.grading.pipeline import BatchGrader, GradingConfig
from gleason.grading.watching import InputWatcher, WatchTiming, watch_inputs
from gleason.viewer.graded_directory import GradedDirectory
from tests.helpers.cohorts import read_rows, write_rows
from tests.helpers.dicom import write_dicom
from tests.helpers.results import run_jobs_in_process

GOLDEN = Path(__file__).parents[1] / "golden"
MODEL, SLIDE = GOLDEN / "models" / "pattern-mil.safetensors", GOLDEN / "slides" / "new2.tiff"
EXTRACTION = ExtractionConfig(encoder=str(GOLDEN / "encoder"))


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    run_jobs_in_process(monkeypatch)
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


def create_grader(output_directory, table=None, model=MODEL):
    return BatchGrader(model, output_directory, GradingConfig(extraction=EXTRACTION, table=table))


def read_statuses(directory):
    path = directory / "grades.csv"
    return {row["slide_id"]: row["status"] for row in read_rows(path)} if path.exists() else {}


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_is_file_complete_rejects_every_truncation(tmp_path):
    image = np.random.default_rng(0).integers(0, 255, (256, 256, 3), np.uint8)
    for name in ("a.png", "a.jpg"):
        Image.fromarray(image).save(tmp_path / name)
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(image, subifds=1, tile=(128, 128), compression="zlib")
        tiff.write(image[::2, ::2], subfiletype=1, tile=(128, 128), compression="zlib")
    np.save(tmp_path / "a.npy", image)
    write_dicom(tmp_path / "a.dcm", image, 0.5)
    for path in [*tmp_path.iterdir(), SLIDE, GOLDEN / "features" / "new0.h5"]:
        content, copy = path.read_bytes(), tmp_path / f"copy{path.suffix}"
        assert is_file_complete(path), path
        for size in range(0, len(content) * 19 // 20, len(content) // 20):
            copy.write_bytes(content[:size])
            assert not is_file_complete(copy), (path, size)
    preallocated = tmp_path / "preallocated.tiff"
    preallocated.write_bytes(SLIDE.read_bytes()[:100_000].ljust(SLIDE.stat().st_size, b"\0"))
    assert not is_file_complete(preallocated)


def test_is_file_complete_waits_for_mirax_data_files(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a.mrxs").write_text("index")
    (tmp_path / "a" / "Slidedat.ini").write_bytes(b"[DATAFILE]\r\nFILE_0 = Data0000.dat\r\n")
    assert not is_file_complete(tmp_path / "a.mrxs")
    (tmp_path / "a" / "Data0000.dat").write_text("tiles")
    assert is_file_complete(tmp_path / "a.mrxs")


def test_watcher_waits_for_stalled_copy_and_records_damaged_file(inbox, tmp_path):
    out = tmp_path / "out"
    watcher = InputWatcher([inbox], create_grader(out), WatchTiming())
    viewer = GradedDirectory(out)
    for name in ("stalled.tiff", "damaged.tiff"):
        (inbox / name).write_bytes(SLIDE.read_bytes()[:100])
    for now in (0, 100):
        watcher.grade_ready_inputs(now)
    shutil.copy(SLIDE, inbox / "stalled.tiff")
    for now, expected in [(101, {}), (105, {}), (106, {"stalled": "ok"})]:
        watcher.grade_ready_inputs(now)
        assert read_statuses(out) == expected
    watcher.grade_ready_inputs(600)
    assert read_statuses(out) == {"damaged": "failed", "stalled": "ok"}
    assert len(viewer.get_worklist().grades) == 2
    assert not watcher.has_pending_inputs


def test_watcher_waits_for_dicom_series_and_follows_its_id(inbox, tmp_path):
    out, image = tmp_path / "out", tifffile.imread(SLIDE)
    watcher = InputWatcher([inbox], create_grader(out), WatchTiming(settle=0))
    write_dicom(inbox / "a0.dcm", image, 0.5, SeriesInstanceUID="1.2.5")
    level = write_dicom(inbox / "a1.dcm", image[::2, ::2], 1, SeriesInstanceUID="1.2.5")
    content = level.read_bytes()
    for size, expected in [(50, {}), (len(content) // 2, {}), (len(content), {"inbox": "ok"})]:
        level.write_bytes(content[:size])
        watcher.grade_ready_inputs(0)
        assert read_statuses(out) == expected
    write_dicom(inbox / "b.dcm", image, 0.5)
    watcher.grade_ready_inputs(0)
    assert read_statuses(out) == {"a0": "ok", "b": "ok"}


def test_watch_refuses_other_model_and_overwrite_at_start(inbox, tmp_path):
    gleason.grade(GOLDEN / "features" / "new0.h5", model=MODEL, out=tmp_path / "out")
    options = {"model": MODEL.with_stem("linear"), "out": tmp_path / "out", "watch": True}
    with pytest.raises(OutputError, match="another model"):
        gleason.grade(inbox, **options)
    with pytest.raises(SettingsError, match="--overwrite"):
        gleason.grade(inbox, overwrite=True, **options)


@pytest.mark.slow
def test_slow_copies_with_a_kill_equal_one_run(inbox, tmp_path):
    code = """
import os, pytest, signal, sys
from gleason.grading import publishing, watching
from tests.grading.test_watching import Path, create_grader, run_jobs_in_process
run_jobs_in_process(pytest.MonkeyPatch())
publishing._publish_slide_files = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
timing = watching.WatchTiming(settle=0.1, poll=0.05)
watching.watch_inputs([Path(sys.argv[1])], create_grader(*sys.argv[2:]), timing=timing)
"""
    out, content = tmp_path / "out", SLIDE.read_bytes()
    table = write_rows(tmp_path / "cases.csv", [{"slide_id": key, "case_id": "A"} for key in "abc"])

    def copy_slowly(name, start=0, stop=4):
        for index in range(start, stop):
            with (inbox / name).open("ab") as file:
                file.write(content[len(content) * index // 4 : len(content) * (index + 1) // 4])
            time.sleep(0.25)

    command = [sys.executable, "-c", code, inbox, out, table]
    with subprocess.Popen(command, cwd=GOLDEN.parents[1]) as process:
        try:
            wait_until((out / "grades.csv").exists)
            copy_slowly("b.tiff", stop=2)
            copy_slowly("a.tiff")
            assert process.wait(180) == -9
        finally:
            process.kill()
    stop_event, timing = Event(), WatchTiming(settle=0.1, poll=0.05)
    with ThreadPoolExecutor(1) as pool:
        grader = create_grader(out, table)
        watch = pool.submit(watch_inputs, [inbox], grader, timing=timing, stop_event=stop_event)
        try:
            copy_slowly("b.tiff", start=2)
            copy_slowly("c.tiff")
            wait_until(lambda: watch.done() or len(read_statuses(out)) == 3)
        finally:
            stop_event.set()
    options = {"model": MODEL, "table": table, "encoder": EXTRACTION.encoder}
    assert watch.result() == gleason.grade(inbox, out=tmp_path / "one-run", **options)
    for name in ("grades.csv", "cases.csv"):
        assert (out / name).read_bytes() == (tmp_path / "one-run" / name).read_bytes()

import errno
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.errors import OutputError, SettingsError
from gleason.files import (
    check_output_directory,
    claim_output_directory,
    compute_file_digest,
    lock_directory,
    unescape_formula,
    write_bytes,
    write_csv,
)
from tests.helpers.cohorts import read_rows


def test_write_bytes_keeps_old_content_when_disk_is_full(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "grades.csv"
    write_bytes(path, b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OutputError, match=r"grades\.csv.*No space"):
        write_bytes(path, b"new")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [(path.name, b"old")]


def test_lock_directory_rejects_second_holder(tmp_path):
    with lock_directory(tmp_path), pytest.raises(OutputError, match="another run"):
        lock_directory(tmp_path).__enter__()
    with lock_directory(tmp_path):
        pass


@given(st.text("=+-@'\t\r\n\",a1ü", min_size=1))
def test_write_csv_escapes_formulas_reversibly(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(path, ["id", "value"], [{"id": text, "value": -1.5}])
    (row,) = read_rows(path)
    assert row["id"][0] not in "=+-@\t\r"
    assert (unescape_formula(row["id"]), row["value"]) == (text, "-1.5")


def test_compute_file_digest_ignores_name_and_detects_truncation(tmp_path):
    original, truncated = tmp_path / "a", tmp_path / "truncated"
    original.write_bytes(bytes(range(256)) * 4000)
    truncated.write_bytes(original.read_bytes()[:-256])
    copy = tmp_path / "copy"
    shutil.copy(original, copy)
    digest = compute_file_digest([original])
    assert compute_file_digest([copy]) == digest != compute_file_digest([truncated])


def test_claim_accepts_either_content_after_kill_during_write(tmp_path):
    path = tmp_path / "slides.csv"
    with claim_output_directory(tmp_path, "extract"):
        write_bytes(path, b"old")
        write_bytes(path, b"new")
    for content in (b"new", b"old"):
        path.write_bytes(content)
        check_output_directory(tmp_path, "extract")
    path.write_bytes(b"edited")
    with pytest.raises(OutputError, match="edited or replaced"):
        check_output_directory(tmp_path, "extract")


def test_write_bytes_refuses_table_replaced_during_run(tmp_path):
    path = tmp_path / "slides.csv"
    with claim_output_directory(tmp_path, "extract"):
        path.write_bytes(b"the user's")
        with pytest.raises(OutputError, match="edited or replaced"):
            write_bytes(path, b"new")
    assert path.read_bytes() == b"the user's"


def test_claim_detects_input_through_symbolic_link(tmp_path):
    with claim_output_directory(tmp_path, "extract"):
        write_bytes(tmp_path / "slides.csv", b"rows")
    link = tmp_path / "table.csv"
    link.symlink_to("slides.csv")
    with pytest.raises(OutputError, match="is an input"):
        claim_output_directory(tmp_path, "extract", inputs=[None, link]).__enter__()


def test_claim_removes_new_directories_after_error(tmp_path):
    with pytest.raises(SettingsError), claim_output_directory(tmp_path / "a" / "b", "train"):
        raise SettingsError
    assert not list(tmp_path.iterdir())


def test_claim_refuses_user_subdirectory_in_released_output(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("golden") / "run", tmp_path / "run")
    check_output_directory(directory, "train")
    write_bytes(directory / "figures" / "roc.svg", b"<svg/>")
    with pytest.raises(OutputError, match="figures: already exists"):
        check_output_directory(directory, "train")

"""Downloads, against a Hugging Face cache and a client that the tests simulate."""

import json
from contextlib import nullcontext

import huggingface_hub
import pytest

from gleason.errors import DownloadError
from gleason.runtime import weights
from gleason.runtime.weights import fetch_weights

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
FILE_NAMES = ["config.json", "preprocessor_config.json", "model.safetensors.index.json", *SHARDS]


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """A completely cached Transformers model, owner/name."""
    repository = tmp_path / "models--owner--name"
    directory = repository / "snapshots" / ("0" * 40)
    directory.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(directory.name)
    write_files(directory)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", raise_connection_error)
    return directory


def write_files(directory):
    for name in FILE_NAMES:
        (directory / name).write_text(json.dumps({"model_type": "vit"}))


def raise_connection_error(*args, **kwargs):
    raise ConnectionError


def test_fetch_weights_uses_complete_cache_offline(snapshot):
    assert fetch_weights("owner/name", needs_preprocessor=True) == snapshot
    (snapshot / "preprocessor_config.json").unlink()
    assert fetch_weights("owner/name") == snapshot


@pytest.mark.parametrize("missing_name", FILE_NAMES)
def test_fetch_weights_completes_partial_cache(snapshot, monkeypatch, missing_name):
    (snapshot / missing_name).unlink()
    with pytest.raises(DownloadError, match="owner/name"):
        fetch_weights("owner/name", needs_preprocessor=True)
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda *_, **__: write_files(snapshot) or snapshot
    )
    assert (fetch_weights("owner/name", needs_preprocessor=True) / missing_name).is_file()


def test_fetch_weights_reports_bytes_through_own_progress(snapshot, monkeypatch, capsys):
    def download(repository, allow_patterns, tqdm_class):
        with tqdm_class(total=80e6, unit="B", mininterval=0) as bar:
            bar.update(20e6)
        list(tqdm_class(FILE_NAMES))
        return snapshot

    reports = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(
        weights, "track_progress", lambda *_: nullcontext(lambda *report: reports.append(report))
    )
    fetch_weights("owner/other")
    assert reports[-1] == (0.25, "20 of 80 MB")
    assert capsys.readouterr().err == ""

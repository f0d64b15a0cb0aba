import json
import shutil

import pytest

from gleason.errors import ModelError
from gleason.features.encoders import encoder as encoder_module
from gleason.features.encoders.encoder import resolve_encoder, resolve_stored_encoder
from gleason.features.fingerprint import Fingerprint
from gleason.slides.tiling.config import TilingConfig
from tests.helpers.cohorts import save_encoder


def build_fingerprint(name):
    return Fingerprint.from_settings(TilingConfig(), resolve_encoder(str(name)), "float")


def resolve_fingerprint(fingerprint):
    return resolve_stored_encoder(
        fingerprint.encoder, fingerprint.weights, fingerprint.preprocessing
    )


def test_fingerprint_identifies_encoder_by_weights(tiny_encoder, tmp_path):
    original = build_fingerprint(tiny_encoder)
    directory = shutil.copytree(tiny_encoder, tmp_path / "copy")
    assert build_fingerprint(directory) == original
    save_encoder(directory, seed=1)
    assert "weights" in build_fingerprint(directory).describe_difference(original)


@pytest.mark.parametrize("prefix", ["", "uni2="])
def test_resolve_stored_encoder_finds_local_directory_by_digest(tmp_path, monkeypatch, prefix):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    directory = save_encoder(tmp_path / "first")
    fingerprint = build_fingerprint(f"{prefix}{directory}")
    assert fingerprint.encoder == f"{prefix}local-encoder"
    assert resolve_fingerprint(fingerprint).directory == directory
    moved = directory.rename(tmp_path / "second")
    save_encoder(directory, seed=1)
    with pytest.raises(ModelError, match=f"pass --encoder {prefix}DIRECTORY"):
        resolve_fingerprint(fingerprint)
    resolve_encoder(f"{prefix}{moved}")
    assert resolve_fingerprint(fingerprint).directory == moved


def test_resolve_stored_encoder_uses_directory_named_by_released_model(tmp_path, monkeypatch):
    directory = save_encoder(tmp_path / "encoder")
    fingerprint = build_fingerprint(directory).model_copy(update={"encoder": str(directory)})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert resolve_fingerprint(fingerprint).directory == directory


def test_resolve_stored_encoder_keeps_preprocessing_from_before_preset(tmp_path, monkeypatch):
    directory = save_encoder(tmp_path)
    monkeypatch.setattr(encoder_module, "fetch_weights", lambda *_, **__: directory)
    update = {"encoder": "prov-gigapath/prov-gigapath"}
    released = build_fingerprint(directory).model_copy(update=update)
    assert build_fingerprint(released.encoder).preprocessing != released.preprocessing
    assert resolve_fingerprint(released).preprocessing == released.preprocessing


def test_resolve_encoder_names_missing_file(tmp_path):
    with pytest.raises(ModelError, match="is not a directory"):
        resolve_encoder(str(tmp_path / "absent"))
    with pytest.raises(ModelError, match=r"holds no model\.safetensors"):
        resolve_encoder(str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"x")
    with pytest.raises(ModelError, match=r"No such file.*config\.json"):
        resolve_encoder(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"}))
    with pytest.raises(ModelError, match=r"No such file.*preprocessor_config\.json'"):
        resolve_encoder(str(tmp_path))

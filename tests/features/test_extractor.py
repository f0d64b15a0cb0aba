from dataclasses import replace

import pytest

from gleason.errors import ModelError
from gleason.extraction_config import ExtractionConfig
from gleason.features import extractor as extractor_module
from gleason.features.encoders.encoder import resolve_encoder
from gleason.features.encoders.presets import PRESETS
from gleason.features.extractor import build_extractor, build_model_extractor
from gleason.features.fingerprint import Fingerprint
from gleason.runtime.executor import create_executor

CONFIG = ExtractionConfig(device="cpu", precision="float")


@pytest.mark.parametrize("name", PRESETS)
def test_build_extractor_normalises_stain_except_for_pathology_presets(
    name, tiny_encoder, monkeypatch
):
    encoder = replace(resolve_encoder(tiny_encoder), preset=PRESETS[name])
    monkeypatch.setattr(extractor_module, "resolve_encoder", lambda _: encoder)
    config, executor = replace(CONFIG, encoder=name), create_executor(CONFIG)
    new_model = Fingerprint(tool="gleason")
    assert build_extractor(config, executor, new_model).normalises_stain == (name == "resnet50")
    assert build_extractor(replace(config, stain_normalisation="on"), executor).normalises_stain


@pytest.mark.parametrize("option", ["on", "off"])
def test_build_model_extractor_follows_stain_normalisation_of_model(option, tiny_encoder):
    executor = create_executor(CONFIG)
    config = replace(CONFIG, encoder=tiny_encoder, stain_normalisation=option)
    expected = build_extractor(config, executor).fingerprint
    assert build_model_extractor(CONFIG, executor, expected).normalises_stain == (option == "on")


def test_build_model_extractor_rejects_unknown_stain_normalisation(tiny_encoder):
    executor = create_executor(CONFIG)
    fingerprint = build_extractor(replace(CONFIG, encoder=tiny_encoder), executor).fingerprint
    expected = fingerprint.model_copy(update={"stain_normalisation": "later-method"})
    with pytest.raises(ModelError, match="expected later-method, got on"):
        build_model_extractor(CONFIG, executor, expected)

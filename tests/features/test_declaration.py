import numpy as np
import pytest

import gleason
from gleason.errors import ModelError, SettingsError
from gleason.extraction_config import ExtractionConfig
from gleason.features.declaration import resolve_model_fingerprint
from gleason.features.fingerprint import FeatureDeclaration, Fingerprint
from gleason.features.io.loading import read_tiles
from gleason.features.tileset import TileSet
from tests.helpers.cohorts import save_encoder
from tests.helpers.feature_files import write_h5

UNNAMED = Fingerprint()
TRIDENT = Fingerprint(tool="TRIDENT", encoder="uni_v2", tile_mpp=0.5, tile_size=256)
STAMP = Fingerprint(tool="STAMP", encoder="uni2", tile_microns=256)
GEOMETRY = {"tile_mpp": 0.5, "tile_size": 256}


def declare_features(fingerprint, parent=None, **options):
    features = TileSet(np.zeros((1, 1536)), fingerprint)
    return resolve_model_fingerprint(features, ExtractionConfig(**options), parent)


@pytest.mark.parametrize(("fingerprint", "options"), [(UNNAMED, GEOMETRY), (TRIDENT, {})])
def test_declaration_needs_no_weights(monkeypatch, fingerprint, options):
    monkeypatch.delattr("gleason.features.encoders.encoder.fetch_weights")
    declared = declare_features(fingerprint, encoder="uni2", **options)
    assert declared.declaration == FeatureDeclaration(encoder="MahmoodLab/UNI2-h", **GEOMETRY)
    assert Fingerprint.model_validate_json(declared.model_dump_json()) == declared
    assert declare_features(fingerprint, parent=declared) == declared
    assert declare_features(fingerprint, **options) == fingerprint


@pytest.mark.parametrize(
    ("fingerprint", "options", "message"),
    [
        (UNNAMED, {"encoder": "uni2"}, "Add --tile-mpp and --tile-size"),
        (UNNAMED, {"encoder": "uni"} | GEOMETRY, "gives 1024 features.*have 1536.*uni2"),
        (UNNAMED, {"encoder": "uni3"} | GEOMETRY, "is not a preset"),
        (TRIDENT, {"encoder": "gigapath"}, "encoder is 'uni_v2'.*fit: uni2"),
        (TRIDENT, {"encoder": "uni2", "tile_size": 224}, "224, but the files record 256"),
        (TRIDENT, {"encoder": "uni2", "tile_mpp": 1.0}, r"1, but the files record 0\.5"),
        (STAMP, {"encoder": "uni2"} | GEOMETRY, "128 um, but the files record 256"),
    ],
)
def test_declaration_rejects_contradiction(fingerprint, options, message):
    with pytest.raises(SettingsError, match=message):
        declare_features(fingerprint, **options)


@pytest.fixture(scope="module")
def published_features(synthetic_cohort, tiny_encoder, tmp_path_factory):
    """The drawn cores' features, in the layout of the published UNI2-h features."""
    directory = tmp_path_factory.mktemp("published")
    extracted = tmp_path_factory.mktemp("extracted")
    gleason.extract(
        synthetic_cohort / "slides", out=extracted, encoder=tiny_encoder, stain_normalisation="off"
    )
    for path in extracted.glob("*.h5"):
        tiles = read_tiles(path)
        write_h5(
            directory / path.name, features=tiles.values[None], coords=tiles.layout.coords[None]
        )
    return directory


@pytest.fixture
def train_model(synthetic_cohort, published_features, tmp_path):
    def train(**options):
        return gleason.train(
            synthetic_cohort / "labels.csv",
            features=published_features,
            method="linear",
            folds=2,
            out=tmp_path / "run",
            **options,
        ).model

    return train


@pytest.mark.slow
def test_declared_model_grades_slide_as_its_feature_file(
    train_model, synthetic_cohort, published_features, tiny_encoder, tmp_path
):
    model = train_model(encoder=tiny_encoder, **GEOMETRY)
    assert tiny_encoder.encode() not in model.read_bytes()
    (from_slide,) = gleason.grade(
        synthetic_cohort / "slides" / "core01.tiff", model=model, out=tmp_path / "a"
    )
    (from_file,) = gleason.grade(published_features / "core01.h5", model=model, out=tmp_path / "b")
    assert (from_slide.status, from_slide.out_of_distribution) == ("ok", False)
    assert from_slide.probabilities == pytest.approx(from_file.probabilities, abs=1e-4)


def test_undeclared_model_explains_how_to_grade_slides(train_model, synthetic_cohort, tmp_path):
    with pytest.raises(ModelError, match="--encoder, --tile-mpp and --tile-size"):
        gleason.grade(synthetic_cohort / "slides", model=train_model(), out=tmp_path / "graded")


@pytest.mark.slow
def test_wrong_declaration_is_out_of_distribution(train_model, synthetic_cohort, tmp_path):
    model = train_model(encoder=str(save_encoder(tmp_path / "other", seed=1)), **GEOMETRY)
    (grade,) = gleason.grade(
        synthetic_cohort / "slides" / "core01.tiff", model=model, out=tmp_path / "graded"
    )
    assert (grade.status, grade.out_of_distribution) == ("ok", True)

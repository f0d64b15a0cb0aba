import json

import numpy as np
import pytest

import gleason
from gleason.errors import FeatureError, SettingsError
from gleason.features.io.loading import read_tiles


@pytest.fixture(scope="module")
def model(golden_directory):
    path = golden_directory / "models" / "pattern-mil.safetensors"
    return gleason.load_model(path, encoder=str(golden_directory / "encoder"))


@pytest.fixture(scope="module")
def expected(golden_directory):
    return json.loads((golden_directory / "expected_grades.json").read_bytes())["pattern-mil"]


def test_predict_feature_file_gives_grade_tiles_and_heatmap(model, golden_directory, expected):
    path = golden_directory / "features" / "new1.h5"
    result = model.predict(path)
    assert (result.slide_id, result.gleason_score) == ("new1", expected["new1"]["gleason_score"])
    assert result.probabilities == pytest.approx(expected["new1"]["probabilities"], abs=1e-4)
    np.testing.assert_array_equal(result.tiles[["x", "y"]], read_tiles(path).layout.coords)
    assert result.tiles.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)
    assert result.plot_heatmap().axes[0].get_title("left") == "new1: Grade group 3"
    assert "data:image/jpeg" in result._repr_html_()
    with pytest.raises(SettingsError, match="patterns, tumour"):
        result.plot_heatmap("attention")


def test_predict_slide_matches_its_features_and_writes_nothing(
    model, golden_directory, expected, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = model.predict(golden_directory / "slides" / "new2.tiff")
    assert result.probabilities == pytest.approx(expected["new2"]["probabilities"], abs=0.15)
    assert result.measurements.tissue_mm == pytest.approx(0.4, abs=0.13)
    assert not list(tmp_path.iterdir())


def test_predict_array_gives_tiles_without_positions(golden_directory):
    model = gleason.load_model(golden_directory / "run")
    path = golden_directory / "cohort" / "bags" / "s03.npy"
    features = np.load(path)
    result = model.predict(features.astype(np.float64))
    assert result.probabilities == model.predict(path).probabilities
    assert (len(result.tiles), list(result.tiles)) == (len(features), ["activation"])
    assert "<img" not in result._repr_html_()
    with pytest.raises(FeatureError, match="positions"):
        result.plot_heatmap()


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.ones((3, 5)), "expected 16, got 5"),
        (np.full((3, 16), np.nan), "NaN"),
        (np.ones(16), "shape"),
    ],
)
def test_predict_rejects_invalid_array(model, features, message):
    with pytest.raises(FeatureError, match=message):
        model.predict(features)


def test_predict_empty_array_is_not_benign(model):
    result = model.predict(np.zeros((0, 16)))
    assert (result.status, result.isup_grade, len(result.tiles)) == ("no_tissue", None, 0)

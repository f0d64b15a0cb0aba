import pytest

import gleason
from gleason.models.registry import METHODS
from tests.helpers.cohorts import load_test_ensemble, read_rows


def test_compare_shares_folds_and_trains_only_new_methods(bags, tmp_path):
    def compare_methods(*methods):
        options = {"features": bags / "bags", "folds": 2, "epochs": 1}
        return gleason.compare(bags / "labels.csv", method=methods, out=tmp_path, **options).runs

    modified_ns = compare_methods("linear", "abmil")["abmil"].model.stat().st_mtime_ns
    runs = compare_methods("linear", "abmil", "max-pool")
    assert runs["abmil"].model.stat().st_mtime_ns == modified_ns
    assert runs["linear"].fold_of == runs["abmil"].fold_of == runs["max-pool"].fold_of
    rows = read_rows(tmp_path / "comparison.csv")
    assert {row["method"]: float(row["qwk"]) for row in rows} == {
        name: round(run.qwk, 6) for name, run in runs.items()
    }


def test_every_feature_network_trains_to_loadable_model(bags, tmp_path):
    from gleason.features.io.loading import read_tiles

    methods = {m.network: name for name, m in reversed(METHODS.items()) if not m.pixels}
    options = {"features": bags / "bags", "folds": 1, "epochs": 1}
    result = gleason.compare(bags / "labels.csv", method=methods.values(), out=tmp_path, **options)
    for name, run in result.runs.items():
        ensemble = load_test_ensemble(run.model)
        grade, _ = ensemble.grade("s00", read_tiles(bags / "bags" / "s00.npy"), "")
        assert round(sum(grade.probabilities), 6) == 1, name


@pytest.mark.parametrize("value", ['"linear"', '["linear"]'])
def test_compare_takes_methods_from_configuration_file(bags, tmp_path, value):
    (tmp_path / "run.toml").write_text(f"method = {value}\nfolds = 2\n")
    options = {"features": bags / "bags", "config": tmp_path / "run.toml"}
    assert list(gleason.compare(bags / "labels.csv", out=tmp_path / "out", **options).runs) == [
        "linear"
    ]

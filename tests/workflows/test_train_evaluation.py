"""`train` reports the same statistics as `evaluate` does on its predictions."""

import pandas as pd
import pytest

import gleason


def test_train_and_evaluate_agree_and_rerun_adds_subgroup(bags, tmp_path):
    labels = pd.read_csv(bags / "labels.csv").assign(scanner=lambda table: table.index % 2)
    panel = pd.concat([labels.assign(reader=name) for name in "AB"])
    options = {"features": bags / "bags", "method": "linear", "folds": 2, "out": tmp_path / "run"}
    first = gleason.train(panel, **options)
    model_time = first.model.stat().st_mtime_ns
    run = gleason.train(panel, subgroup="scanner", **options)
    assert (run.model.stat().st_mtime_ns, first.metrics["subgroups"]) == (model_time, {})

    metrics = gleason.evaluate(
        tmp_path / "run", labels=panel, subgroup="scanner", out=tmp_path / "evaluation"
    ).metrics
    for key in ("qwk", "coverage", "calibration_error"):
        assert run.metrics[key] == pytest.approx(metrics[key], abs=1e-5)
    assert run.metrics["readers"]["model_kappa"] == metrics["readers"]["model_kappa"]
    assert run.metrics["subgroups"]["scanner"]["1"]["graded"] == 18
    assert run.metrics["provenance"]["labels_digest"] == metrics["provenance"]["labels_digest"]
    assert (tmp_path / "run" / "figures" / "subgroups.svg").is_file()

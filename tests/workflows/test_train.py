import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file

import gleason
from gleason.errors import FeatureError, OutputError, SettingsError
from gleason.models.base import Bag
from gleason.models.serialisation import read_model_info
from gleason.training import scheduler, trainer
from tests.helpers.cohorts import (
    load_test_ensemble,
    read_fold_weights,
    read_rows,
    train_on_bags,
    write_bags,
    write_rows,
)

FAST_RECIPE = {"learning_rate": 3e-3}


def test_train_learns_and_writes_results(bags, tmp_path):
    run = train_on_bags(bags, tmp_path, epochs=5, recipe=FAST_RECIPE)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["qwk"] == run.qwk > 0.9
    rows = read_rows(tmp_path / "predictions.csv")
    assert (len(rows), {row["fold"] for row in rows}) == (36, {"0", "1"})
    again = gleason.evaluate(
        tmp_path / "predictions.csv", labels=bags / "labels.csv", out=tmp_path / "e"
    )
    assert again.assessment.qwk == run.qwk
    assert not (tmp_path / "checkpoints").exists()


def test_train_keeps_patient_signature_from_leaking(tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "bags").mkdir()
    rows = []
    for patient in range(48):
        signature = rng.normal(size=128)
        for slide in (f"p{patient}-{n}" for n in range(4)):
            np.save(tmp_path / "bags" / f"{slide}.npy", signature + rng.normal(0, 0.1, (5, 128)))
            rows.append({"slide_id": slide, "isup_grade": patient % 6, "patient_id": patient})
    write_rows(tmp_path / "labels.csv", rows)
    grouped = train_on_bags(tmp_path, tmp_path / "a", method="linear", folds=4)
    write_rows(tmp_path / "labels.csv", [row | {"patient_id": row["slide_id"]} for row in rows])
    leaky = train_on_bags(tmp_path, tmp_path / "b", method="linear", folds=4)
    assert leaky.qwk > 0.8
    assert grouped.qwk < 0.3


@pytest.mark.parametrize("completed_epochs", [2, 4, 8])
def test_train_resumes_to_same_model(bags, tmp_path, monkeypatch, completed_epochs):
    options = {"method": "frcm-mil", "epochs": 3, "recipe": {"keep": "loss"}}
    reference = train_on_bags(bags, tmp_path / "reference", **options)
    epoch, started = trainer.Trainer._train_epoch, []

    def run_counted_epoch(*arguments):
        started.append(1)
        if len(started) == completed_epochs + 1:
            raise KeyboardInterrupt
        return epoch(*arguments)

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer.Trainer, "_train_epoch", run_counted_epoch)
    with pytest.raises(KeyboardInterrupt):
        train_on_bags(bags, tmp_path / "killed", **options)
    assert not (tmp_path / "killed" / "model.safetensors").exists()
    resumed = train_on_bags(bags, tmp_path / "killed", **options)
    assert len(started) == 2 * 2 * 3 + 1  # Folds, stages and epochs, and the one that was killed.
    assert (resumed.grades, resumed.history) == (reference.grades, reference.history)
    np.testing.assert_equal(read_fold_weights(resumed.model), read_fold_weights(reference.model))


def test_parallel_folds_give_same_model(bags, tmp_path, monkeypatch):
    reference = train_on_bags(bags, tmp_path / "a")
    monkeypatch.setattr(scheduler, "MIN_STEPS_FOR_WORKERS", 0)
    weights = read_fold_weights(train_on_bags(bags, tmp_path / "b").model)
    for name, expected in read_fold_weights(reference.model).items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-5)


def test_early_stopping_keeps_best_epoch(bags, tmp_path):
    rows = read_rows(bags / "labels.csv")
    noise = np.random.default_rng(0).permutation([row["isup_grade"] for row in rows])
    write_rows(
        bags / "labels.csv", [r | {"isup_grade": g} for r, g in zip(rows, noise, strict=True)]
    )
    recipe = FAST_RECIPE | {"keep": "loss", "patience": 2, "schedule": "constant"}
    stopped = train_on_bags(bags, tmp_path / "a", folds=1, epochs=50, recipe=recipe)
    losses = [row["validation_loss"] for row in stopped.history]
    best = int(np.argmin(losses)) + 1
    assert len(losses) == best + 2 < 50
    short = train_on_bags(
        bags, tmp_path / "b", folds=1, epochs=best, recipe=recipe | {"keep": "last"}
    )
    np.testing.assert_equal(read_fold_weights(stopped.model), read_fold_weights(short.model))


def test_train_replaces_model_only_with_overwrite(bags, tmp_path):
    first = train_on_bags(bags, tmp_path)
    modified_ns = first.model.stat().st_mtime_ns
    assert train_on_bags(bags, tmp_path) == first
    with pytest.raises(OutputError, match="--overwrite"):
        train_on_bags(bags, tmp_path, seed=1)
    assert first.model.stat().st_mtime_ns == modified_ns
    assert train_on_bags(bags, tmp_path, seed=1, overwrite=True).grades != first.grades


def test_train_rejects_other_method_before_extraction(bags, synthetic_cohort, tmp_path):
    train_on_bags(bags, tmp_path)
    with pytest.raises(OutputError, match="--overwrite"):
        gleason.train(
            synthetic_cohort / "labels.csv",
            slides=synthetic_cohort / "slides",
            method="mcms",
            out=tmp_path,
        )
    assert not (tmp_path / "features").exists()


def test_train_counts_unusable_slides_without_grading_them(bags, tmp_path):
    np.save(bags / "bags" / "s00.npy", np.full((3, 16), np.nan))
    np.save(bags / "bags" / "s06.npy", np.zeros((0, 16)))
    run = train_on_bags(bags, tmp_path)
    assert run.metrics["not_graded_slides"] == {"s00": "failed", "s06": "no_tissue"}
    assert {g.isup_grade for g in run.grades if g.slide_id in ("s00", "s06")} == {None}


def test_train_keeps_identical_files_in_one_fold(bags, tmp_path):
    copies = ["s01", "s07", "s13", "s19", "s25"]
    for slide in copies[1:]:
        (bags / "bags" / f"{slide}.npy").write_bytes((bags / "bags" / "s01.npy").read_bytes())
    run = train_on_bags(bags, tmp_path, method="linear", folds=3)
    assert len({run.fold_of[slide] for slide in copies}) == 1


def test_single_split_predicts_every_trained_grade(bags, tmp_path):
    run = train_on_bags(bags, tmp_path, folds=1, epochs=5, recipe=FAST_RECIPE)
    assert len(run.grades) < 10
    assert run.accuracy == 1


def test_train_rejects_mixed_feature_dimensions(bags, tmp_path):
    np.save(bags / "bags" / "s09.npy", np.ones((3, 20)))
    with pytest.raises(FeatureError, match=r"s09\.npy.*expected 16, got 20"):
        train_on_bags(bags, tmp_path)


def test_options_override_configuration_file(bags, tmp_path):
    config = tmp_path / "run.toml"
    config.write_text("method = 'max-pool'\nepochs = 9\n[recipe]\nbatch = 3\n")
    run = train_on_bags(bags, tmp_path / "run", method=None, config=config, epochs=1)
    info = read_model_info(run.model)
    assert (info.blueprint.method, info.recipe["epochs"], info.recipe["batch"]) == (
        "max-pool",
        1,
        3,
    )


@pytest.mark.parametrize("text", ["epoch = 3", "[recipe]\nepoch = 3", "[network]\nepoch = 3"])
def test_configuration_file_rejects_unknown_key(bags, tmp_path, text):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(SettingsError, match="epoch is not a known key"):
        train_on_bags(bags, tmp_path / "run", config=tmp_path / "run.toml")


def test_train_compares_maps_with_masks(synthetic_cohort, synthetic_run, tmp_path):
    """Exchanging a mask's benign and cancer outlines mirrors the tile AUC around 0.5."""
    square = [[[0, 0], [730, 0], [730, 9000], [0, 9000], [0, 0]]]
    rest = [[[800, 0], [9000, 0], [9000, 9000], [800, 9000], [800, 0]]]
    features, aucs = synthetic_run.model.parent / "features", []
    for name, classes in {"a": ("Gleason 3", "Benign"), "b": ("Benign", "Gleason 3")}.items():
        annotations = [
            {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": rings}}
            | {"properties": {"classification": {"name": class_name}}}
            for class_name, rings in zip(classes, (square, rest), strict=True)
        ]
        (tmp_path / "masks").mkdir(exist_ok=True)
        (tmp_path / "masks" / "core01.geojson").write_text(json.dumps(annotations))
        options = {"features": features, "method": "abmil", "masks": tmp_path / "masks"}
        aucs.append(train_on_bags(synthetic_cohort, tmp_path / name, **options).metrics["tile_auc"])
    assert aucs[0] == pytest.approx(1 - aucs[1]) != 0.5
    assert "data:image/jpeg" in (tmp_path / "a" / "report.html").read_text()


def test_declared_test_labels_do_not_reach_model(bags, tmp_path):
    rows = read_rows(bags / "labels.csv")
    models = []
    for name, test_grade in (("true", {}), ("false", {"isup_grade": 5})):
        test_rows = [row | {"split": "test"} | test_grade for row in rows[24:]]
        write_rows(bags / "labels.csv", [row | {"split": "train"} for row in rows[:24]] + test_rows)
        models.append(train_on_bags(bags, tmp_path / name, folds=None).model)
    np.testing.assert_equal(*map(load_file, models))
    first, second = map(read_model_info, models)
    assert first.calibration == second.calibration
    assert len(first.training_slides) == 24


def test_model_holds_provenance_but_no_slide_id_or_path(synthetic_cohort, synthetic_run, tmp_path):
    rows = read_rows(synthetic_cohort / "labels.csv")[1:]
    folds = [{"slide_id": row["slide_id"], "fold": i % 2} for i, row in enumerate(rows)]
    splits = write_rows(tmp_path / "secret-folds.csv", folds)
    features = synthetic_run.model.parent / "features"
    run = train_on_bags(
        synthetic_cohort, tmp_path / "run", features=features, splits=splits, seed=3
    )
    info = read_model_info(run.model)
    assert "core00" in " ".join(run.notes)
    for private in ("core0", "secret", tmp_path.parent.name):
        assert private not in info.model_dump_json()
    assert info.provenance == run.metrics["provenance"]
    assert (info.provenance["version"], info.provenance["seed"]) == (gleason.__version__, 3)


def test_suspect_labels_rank_wrong_labels_first(tmp_path):
    cohort = write_bags(tmp_path / "cohort", count=90)
    wrong = {"s06": 4, "s11": 0, "s20": 3}
    rows = read_rows(cohort / "labels.csv")
    write_rows(
        cohort / "labels.csv",
        [row | {"isup_grade": wrong.get(row["slide_id"], row["isup_grade"])} for row in rows],
    )
    train_on_bags(cohort, tmp_path / "run", recipe=FAST_RECIPE)
    suspects = read_rows(tmp_path / "run" / "suspect_labels.csv")[:3]
    assert {row["slide_id"]: int(row["label_grade"]) for row in suspects} == wrong


def test_train_pools_several_feature_directories(bags, tmp_path):
    reference = train_on_bags(bags, tmp_path / "a", method="linear")
    (tmp_path / "more").mkdir()
    for path in sorted((bags / "bags").iterdir())[::2]:
        shutil.move(path, tmp_path / "more")
    features = [bags / "bags", tmp_path / "more"]
    pooled = train_on_bags(bags, tmp_path / "b", method="linear", features=features)
    assert pooled.grades == reference.grades


def test_train_takes_dataframe_and_learns_reader_distribution(bags, tmp_path):
    """Two of five readers give every benign slide grade 1, which the network should reflect."""
    labels = pd.read_csv(bags / "labels.csv")
    readers = [
        labels.assign(reader=f"r{i}", isup_grade=labels.isup_grade.clip(lower=int(i < 2)))
        for i in range(5)
    ]
    options = {"method": "mean-pool", "folds": 2, "epochs": 10, "recipe": FAST_RECIPE}
    run = gleason.train(pd.concat(readers), features=bags / "bags", out=tmp_path, **options)
    bag = Bag(torch.from_numpy(np.load(bags / "bags" / "s00.npy")))
    probabilities = load_test_ensemble(run.model).networks[0](bag).logits.softmax(0)
    assert len(run.grades) == 36
    assert probabilities[:2].tolist() == pytest.approx([0.6, 0.4], abs=0.2)

import shutil

import numpy as np
import pandas as pd
import pytest

import gleason
from gleason.errors import OutputError
from tests.helpers.cohorts import train_on_bags, write_bags

CANCER_LIKE_SHIFT = np.eye(16)[1] * 7 - np.eye(16)[0] * 2 + 4 * (np.arange(16) > 7)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent")
    cohort = write_bags(directory / "cohort", count=120, tiles=(20, 30))
    return train_on_bags(cohort, directory / "run", recipe={"learning_rate": 1e-3}).model


def write_laboratory(directory, count, shift=0, seed=1):
    """Write bags whose tiles are all moved by `shift`, and return their labels."""
    write_bags(directory, count=count, seed=seed, tiles=(20, 30))
    for path in (directory / "bags").iterdir():
        np.save(path, np.load(path) + shift)
    return pd.read_csv(directory / "labels.csv")


def predict_laboratory(model_path, directory, shift=0):
    write_laboratory(directory, 24, shift, seed=2)
    model = gleason.load_model(model_path)
    results = [model.predict(path) for path in sorted((directory / "bags").iterdir())]
    shutil.rmtree(directory)
    return results


def count_correct(results):
    return sum(result.isup_grade == index % 6 for index, result in enumerate(results))


def test_adapt_with_twelve_labels_restores_grades_and_distribution(parent, tmp_path):
    labels = write_laboratory(tmp_path / "lab", 48, CANCER_LIKE_SHIFT)
    run = gleason.adapt(
        tmp_path / "lab" / "bags", model=parent, labels=labels[:12], out=tmp_path / "run"
    )
    before, after = (
        predict_laboratory(model, tmp_path / "test", CANCER_LIKE_SHIFT)
        for model in (parent, run.model)
    )
    assert all(result.out_of_distribution for result in before)
    assert sum(result.out_of_distribution for result in after) <= 2
    assert [result.isup_grade for result in before[::6]] == [1] * 4
    assert [result.isup_grade for result in after[::6]] == [0] * 4
    assert run.metrics["accuracy"] > run.metrics["parent"]["accuracy"]
    assert "the parent model has QWK" in (tmp_path / "run" / "report.html").read_text()


def test_adapt_without_labels_removes_shift_but_stays_uncertain(parent, tmp_path):
    shift = np.random.default_rng(0).normal(0, 12, 16) * (np.arange(16) > 5)
    write_laboratory(tmp_path / "lab", 24, shift)
    run = gleason.adapt(tmp_path / "lab" / "bags", model=parent, out=tmp_path / "run")
    before, after = (predict_laboratory(m, tmp_path / "test", shift) for m in (parent, run.model))
    assert count_correct(before) < 20
    assert count_correct(after) >= 22
    assert all(result.out_of_distribution for result in after)


@pytest.mark.parametrize("grade", [0, 5])
@pytest.mark.parametrize("is_labelled", [False, True])
def test_adapt_does_not_assume_training_prevalence(parent, tmp_path, grade, is_labelled):
    labels = write_laboratory(tmp_path / "lab", 72).query(f"isup_grade == {grade}")
    inputs = [tmp_path / "lab" / "bags" / f"{slide_id}.npy" for slide_id in labels.slide_id]
    run = gleason.adapt(
        inputs, model=parent, labels=labels if is_labelled else None, out=tmp_path / "run"
    )
    before, after = (predict_laboratory(model, tmp_path / "test") for model in (parent, run.model))
    np.testing.assert_allclose(
        *([r.probabilities for r in rs] for rs in (before, after)), atol=0.02
    )


def test_adapt_keeps_parent_when_few_labels_disagree(parent, tmp_path):
    labels = write_laboratory(tmp_path / "lab", 24).query("isup_grade > 0")
    labels["isup_grade"] = np.random.default_rng(0).permutation(labels.isup_grade)
    labels["isup_grade"] = labels.isup_grade.where(labels.index % 6 == 3, labels.index % 6)
    run = gleason.adapt(
        tmp_path / "lab" / "bags", model=parent, labels=labels, out=tmp_path / "run"
    )
    before, after = (predict_laboratory(model, tmp_path / "test") for model in (parent, run.model))
    assert run.adaptation == "none"
    assert [result.probabilities for result in before] == [result.probabilities for result in after]


def test_adapt_fine_tunes_with_many_labels_and_can_be_adapted_again(tmp_path):
    cohort = write_bags(tmp_path / "cohort", count=120, tiles=(20, 30))
    parent = train_on_bags(cohort, tmp_path / "parent", method="linear").model
    labels = write_laboratory(tmp_path / "lab", 66)
    labels["isup_grade"] = labels.isup_grade.replace({1: 5, 5: 1})
    options = {"inputs": tmp_path / "lab" / "bags"}
    run = gleason.adapt(model=parent, labels=labels, out=tmp_path / "run", **options)
    again = gleason.adapt(model=run.model, labels=labels[:12], out=tmp_path / "again", **options)
    assert run.adaptation == "fine-tuning"
    for model in (run.model, again.model):
        results = predict_laboratory(model, tmp_path / "test")
        assert [result.isup_grade for result in results[:6]] == [0, 5, 2, 3, 4, 1]


def test_adapt_reruns_but_replaces_other_model_only_with_overwrite(parent, tmp_path):
    labels = write_laboratory(tmp_path / "lab", 12)
    options = {"inputs": tmp_path / "lab" / "bags", "model": parent, "out": tmp_path / "run"}
    assert gleason.adapt(**options) == gleason.adapt(**options)
    with pytest.raises(OutputError, match="--overwrite"):
        gleason.adapt(labels=labels, **options)
    assert "parent" in gleason.adapt(labels=labels, overwrite=True, **options).metrics
    with pytest.raises(OutputError, match="is an input"):
        gleason.adapt(**options | {"out": parent.parent}, overwrite=True)


def test_adapt_takes_released_model_with_slides_and_corrections(golden_directory, tmp_path):
    features = golden_directory / "features"
    run = gleason.adapt(
        [golden_directory / "slides", features / "new0.h5", features / "new1.h5"],
        model=golden_directory / "models" / "pattern-mil.safetensors",
        labels=golden_directory / "graded" / "corrections.csv",
        encoder=str(golden_directory / "encoder"),
        out=tmp_path,
    )
    assert [slide.status for slide in run.slides] == ["ok"] * 3
    assert "With 2 labels" in run.notes[-1]
    assert gleason.load_model(run.model).predict(features / "new1.h5").isup_grade == 3

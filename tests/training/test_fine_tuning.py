"""`train --init`: a child learns from new labels, and keeps what its parent knew."""

import numpy as np
import pytest

from gleason.errors import FeatureError
from gleason.features.io.loading import read_tiles
from gleason.models.serialisation import read_model_info
from tests.helpers.cohorts import (
    load_test_ensemble,
    read_rows,
    train_on_bags,
    write_bags,
    write_rows,
)

FAST_RECIPE = {"learning_rate": 3e-3}


@pytest.fixture(scope="module", params=["mean-pool", "linear"])
def parent(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("parent")
    cohort = write_bags(directory / "cohort", count=120, tiles=(20, 30))
    return train_on_bags(cohort, directory / "run", method=request.param, recipe=FAST_RECIPE)


def fine_tune(parent, directory, relabel, *, count=48, **options):
    """Fine-tune on new bags, whose grades `relabel` maps; other grades are left out."""
    cohort = write_bags(directory / "cohort", count=count, seed=1, tiles=(20, 30))
    rows = [
        row | {"isup_grade": relabel[int(row["isup_grade"])]}
        for row in read_rows(cohort / "labels.csv")
        if int(row["isup_grade"]) in relabel
    ]
    write_rows(cohort / "labels.csv", rows)
    options = {"method": None, "epochs": 10, "recipe": FAST_RECIPE} | options
    return train_on_bags(cohort, directory / "run", init=parent.model, **options)


def grade_new_bags(model, directory):
    cohort = write_bags(directory / "test", count=6, seed=2, tiles=(20, 30))
    ensemble = load_test_ensemble(model)
    paths = sorted((cohort / "bags").iterdir())
    return [ensemble.grade(path.stem, read_tiles(path), "")[0] for path in paths]


@pytest.mark.parametrize("grades", [(3, 4), (0, 1), (1, 5), (2,)])
def test_fine_tuning_keeps_grades_that_new_labels_lack(parent, tmp_path, grades):
    child = fine_tune(parent, tmp_path / "child", {grade: grade for grade in grades})
    grandchild = fine_tune(child, tmp_path / "grandchild", {3: 3, 2: 2})
    for run in (child, grandchild):
        results = grade_new_bags(run.model, run.model.parent)
        assert [result.isup_grade for result in results] == list(range(6))
        assert not any("no training slide" in result.message for result in results)


def test_fine_tuning_learns_new_labels_and_reports_parent_score(parent, tmp_path):
    swapped = {0: 0, 1: 2, 2: 1, 3: 3, 4: 5, 5: 4}
    child = fine_tune(parent, tmp_path, swapped, count=132, epochs=3)
    assert child.metrics["parent"]["accuracy"] == pytest.approx(2 / 6, abs=0.05)
    assert child.accuracy > 0.9
    assert "the parent model has QWK" in (tmp_path / "run" / "report.html").read_text()
    assert [r.isup_grade for r in grade_new_bags(child.model, tmp_path)] == [*swapped.values()]
    info = read_model_info(child.model)
    assert info.parent is None
    assert set(info.training_slides) > set(read_model_info(parent.model).training_slides)


def test_fine_tuning_starts_from_parent_weights(bags, tmp_path):
    parent = train_on_bags(bags, tmp_path / "parent", recipe=FAST_RECIPE)
    child = fine_tune(parent, tmp_path / "child", {0: 0, 1: 1}, recipe={"learning_rate": 1e-12})
    weights = [
        load_test_ensemble(r.model).networks[0].head.weight.detach() for r in (parent, child)
    ]
    np.testing.assert_allclose(*weights, atol=1e-6)


def test_fine_tuning_warns_of_slides_that_trained_the_parent(parent, tmp_path, caplog):
    cohort = parent.model.parent.parent / "cohort"
    train_on_bags(cohort, tmp_path, method=None, epochs=1, init=parent.model)
    assert "the --init model was trained on 120 of 120 slides" in caplog.text


def test_fine_tuning_rejects_other_feature_dimension(parent, tmp_path):
    cohort = write_bags(tmp_path / "cohort", width=20)
    with pytest.raises(FeatureError, match="expected 16, got 20"):
        train_on_bags(cohort, tmp_path / "run", method=None, init=parent.model)
    assert not (tmp_path / "run").exists()

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from gleason.errors import OutputError, TableError
from gleason.workflows.evaluate import evaluate

GOLDEN = Path(__file__).parents[1] / "golden"
HEADER = "slide_id,status,message,isup_grade,grade_set,review_reason"


def evaluate_text(directory, labels, grades, **options):
    (directory / "labels.csv").write_text(labels)
    (directory / "grades.csv").write_text(grades)
    return evaluate(directory, labels=directory / "labels.csv", out=directory / "out", **options)


def test_evaluate_counts_and_names_every_left_out_slide(tmp_path):
    labels = "name,isup\na,0\nb,2\nblank,0\nforgotten,1\nillegible,?!"
    grades = "id,isup\na.svs,0\nb,3\nblank,\nextra,1\nillegible,1"
    result = evaluate_text(tmp_path, labels, grades, id_column="name")
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert (metrics["accuracy"], metrics["auc"]) == (0.5, None)
    assert (metrics["graded"], metrics["not_graded"], metrics["without_prediction"]) == (2, 1, 1)
    reasons = ("without_prediction", "without_label", "with_unusable_label")
    assert metrics["left_out"] == dict.fromkeys(reasons, 1)
    page = result.report.read_text("utf-8")
    assert all(name in page for name in ("blank", "forgotten", "extra", "illegible"))


def test_evaluate_rejects_table_without_any_grade(tmp_path):
    with pytest.raises(TableError, match="no labelled slide has a grade"):
        evaluate_text(tmp_path, "id,isup\na,1", "id,isup\na,1.37")


def test_evaluate_never_scores_labels_against_themselves(tmp_path):
    path = tmp_path / "both.csv"
    path.write_text("slide_id,isup_grade,pred_grade\na,0,5\nb,5,0")
    assert evaluate(path, labels=path, out=tmp_path / "out").assessment.qwk == -1
    with pytest.raises(TableError, match="'isup_grade' would be scored against itself"):
        evaluate(path, labels=path, out=tmp_path / "out", prediction_column="isup_grade")
    frame = pd.read_csv(path).drop(columns="pred_grade")
    with pytest.raises(TableError, match="scored against itself"):
        evaluate(frame, labels=frame, out=tmp_path / "out")


@pytest.mark.parametrize(
    "grades",
    [
        f"{HEADER},used_in_training\na,ok,,1,1,,True\nb,ok,,3,3,,False",
        f"{HEADER}\na,ok,blurred; the model was trained on this slide,1,1,\nb,ok,,3,3,",
    ],
    ids=["column", "message"],
)
def test_evaluate_leaves_out_training_slides(tmp_path, grades):
    with pytest.raises(TableError, match="none is left to score"):
        evaluate_text(tmp_path, "id,isup\na,1", grades)
    assert not (tmp_path / "out").exists()
    result = evaluate_text(tmp_path, "id,isup,patient\na,1,P\nb,2,P", grades)
    assert (result.assessment.accuracy, result.assessment.graded) == (0, 1)
    assert result.metrics["left_out"] == {"used_in_training": 1}
    assert any(note.startswith("Data leakage") for note in result.notes)


def test_evaluate_scores_out_of_fold_predictions_whole(tmp_path):
    grades = f"{HEADER},used_in_training,fold\na,ok,,1,1,,True,0\nb,ok,,3,3,,True,1"
    assert evaluate_text(tmp_path, "id,isup\na,1\nb,2", grades).assessment.graded == 2


def test_evaluate_reproduces_a_stored_run_and_does_not_overwrite_it(tmp_path):
    run, labels = shutil.copytree(GOLDEN / "run", tmp_path / "run"), GOLDEN / "cohort/labels.csv"
    before = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(OutputError, match="gleason train"):
        evaluate(run / "predictions.csv", labels=labels, out=run)
    assert {path: path.read_bytes() for path in run.iterdir()} == before
    stored = json.loads(before[run / "metrics.json"])
    assert evaluate(run, labels=labels, out=tmp_path / "out").assessment.qwk == stored["qwk"]


def test_evaluate_does_not_overwrite_an_input(tmp_path):
    (tmp_path / "report.html").write_text("id,isup\na,1")
    (tmp_path / "grades.csv").write_text("id,isup\na,1")
    with pytest.raises(OutputError, match="is an input"):
        evaluate(tmp_path, labels=tmp_path / "report.html", out=tmp_path)


def test_evaluate_scores_dataframe_panel_against_its_median(tmp_path):
    readings = {"A": [0, 1, 2, 3, 4, 5], "B": [0, 2, 2, 5, 5, 5], "C": [1, 2, 3, 3, 5, 5]}
    wide = pd.DataFrame(readings).rename_axis("slide_id").reset_index()
    labels = wide.melt("slide_id", var_name="who", value_name="isup")
    grades = pd.DataFrame({"slide_id": range(6), "prediction": [0, 2, 2, 3, 5, 5]})
    metrics = evaluate(grades, labels=labels, out=tmp_path, reader_column="who").metrics
    assert (metrics["graded"], metrics["accuracy"]) == (6, 1)
    assert (metrics["readers"]["count"], metrics["readers"]["model_rank"]) == (3, 1)
    assert metrics["provenance"]["options"]["columns"]["readers"] == ["who"]


def test_evaluate_applies_group_table_to_predictions_with_suffixes(tmp_path):
    (tmp_path / "groups.csv").write_text("id,group_id\na,0\nb,0")
    labels, grades = "id,isup\na,0\nb,1\nc,2", "id,isup\na.svs,0\nb.svs,1\nc.svs,2"
    result = evaluate_text(tmp_path, labels, grades, group=str(tmp_path / "groups.csv"))
    assert result.metrics["groups"] == 2


def test_evaluate_compares_directories_on_slides_that_trained_neither(tmp_path):
    labels = pd.DataFrame({"slide_id": list("abcde"), "isup": [0, 1, 2, 3, 4]})
    tables = {
        "old": {"slide_id": list("abcde"), "isup": [0, 0, 0, 3, 4]},
        "new": {"slide_id": list("abcd"), "isup": [0, 1, 2, 3], "used_in_training": [0, 0, 0, 1]},
    }
    for name, columns in tables.items():
        (tmp_path / name).mkdir()
        pd.DataFrame(columns).to_csv(tmp_path / name / "grades.csv", index=False)
    out = tmp_path / "out"
    result = evaluate([tmp_path / name for name in tables], labels=labels, out=out)
    assert result.metrics["left_out"] == {"used_in_training": 1, "without_prediction": 1}
    rows = pd.read_csv(out / "comparison.csv", index_col="method")
    assert rows.graded.to_dict() == {"old": 3, "new": 3}
    assert rows.accuracy_difference["new"] == pytest.approx(2 / 3, abs=1e-6)

    (out / "figures" / "edited.svg").write_text("The user's file.")
    assert evaluate(tmp_path / "old", labels=labels, out=out).comparison is None
    assert {path.stem for path in out.glob("figures/*")} == {"confusion", "by_grade", "edited"}
    assert not (out / "comparison.csv").exists()


def test_evaluate_matches_scikit_learn_on_kaggle_predictions(real_data, tmp_path):
    panda = real_data / "panda"
    result = evaluate(panda / "winner_predictions.csv", labels=panda / "train.csv", out=tmp_path)
    assert result.assessment.qwk == pytest.approx(0.876061, abs=1e-6)
    assert "conflict: b0a92a74cb53899311acc30b7405e101" in result.notes[0]

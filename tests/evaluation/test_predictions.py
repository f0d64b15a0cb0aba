import pytest

from gleason.errors import TableError
from gleason.evaluation.predictions import read_predictions
from gleason.files import write_csv
from gleason.results import GRADE_COLUMNS, SlideGrade


def read_text(directory, text, column=None):
    (directory / "g.csv").write_text(text)
    return read_predictions(directory / "g.csv", prediction_column=column).grades


def test_read_predictions_round_trips_grades_csv(tmp_path):
    grades = [
        SlideGrade("=a", "ok", "", 2, (0.1, 0.1, 0.5, 0.1, 0.1, 0.1), (1, 2), ("blurred",)),
        SlideGrade("b", "ok", "", 0, used_in_training=True),
        SlideGrade("core.png", "no_tissue", "blank"),
        SlideGrade("007", "failed", "truncated"),
    ]
    write_csv(tmp_path / "g.csv", GRADE_COLUMNS, [grade.to_row() for grade in grades])
    assert read_predictions(tmp_path / "g.csv").grades == grades


@pytest.mark.parametrize(
    "name", ["pred", "pred_grade", "ISUP predicted", "y_hat", "modelPrediction"]
)
def test_read_predictions_prefers_prediction_to_label_column(tmp_path, name):
    text = f"id,isup_grade,gleason_score,{name}\na,1,3+3,4\nb,1,3+3,\nc,1,,2.4"
    grades = read_text(tmp_path, text)
    assert [(g.status, g.isup_grade) for g in grades] == [("ok", 4), *[("failed", None)] * 2]


@pytest.mark.parametrize(
    ("header", "second"),
    [
        *((header, "4") for header in ("isup_grade,resnet", "label,isup", "pred_a,pred_b")),
        ("isup_grade,gleason_score", "4+4"),
    ],
)
def test_read_predictions_rejects_ambiguous_columns(tmp_path, header, second):
    text = f"id,{header}\na,2,{second}"
    with pytest.raises(TableError, match="--prediction-column"):
        read_text(tmp_path, text)
    assert [read_text(tmp_path, text, name)[0].isup_grade for name in header.split(",")] == [2, 4]


def test_read_predictions_ignores_metadata_with_small_integers(tmp_path):
    (grade,) = read_text(tmp_path, "id,isup_grade,fold,patient_id,age\na,2,0,1,67")
    assert grade.isup_grade == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,isup\na,1\na,2", "listed earlier"),
        ("id,isup,p0,p1,p2,p3,p4,p5\na,1,-2.1,3.5,0,0,0,0", "from 0 to 1"),
        ("id,isup,grade_set\na,1,1-3", "grade_set of a"),
        ("id,isup,output\na,1,2.37", "'isup', 'output' could hold"),
    ],
)
def test_read_predictions_rejects_invalid_values(tmp_path, text, cause):
    with pytest.raises(TableError, match=cause):
        read_text(tmp_path, text)

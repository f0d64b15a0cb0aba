import csv

import numpy as np
import pytest

from gleason.cohort.labels import Label
from gleason.evaluation.comparison import compare_methods
from gleason.results import SlideGrade

LABELS = [Label(str(i), i % 6) for i in range(200)]
FOLDS = {str(i): i // 50 for i in range(200)}


def build_grades(correct_count):
    return [SlideGrade(str(i), "ok", "", (i + (i >= correct_count)) % 6) for i in range(200)]


def test_paired_interval_detects_gain_within_overlapping_intervals():
    first, second = compare_methods(
        LABELS, {"a": build_grades(100), "b": build_grades(110)}, FOLDS, {}
    ).methods
    assert first.pooled.metrics["accuracy"].interval[1] > second.pooled.accuracy
    gain = second.differences["accuracy"]
    assert gain.value == pytest.approx(0.05)
    assert gain.interval == pytest.approx((0.02, 0.08), abs=0.006)  # binomial, 10 of 200


def test_differences_use_slides_that_both_graded():
    result = compare_methods(
        LABELS, {"a": build_grades(100), "b": build_grades(100)[:100]}, FOLDS, {}
    )
    assert result.methods[1].differences["accuracy"].interval == (0, 0)
    assert len(result.methods[1].pooled.ungraded) == 100


def test_write_csv_gives_mean_and_sample_sd(tmp_path):
    compare_methods(LABELS, {"a": build_grades(110)}, FOLDS, {}).write_csv(tmp_path / "c.csv")
    (row,) = csv.DictReader((tmp_path / "c.csv").read_text().splitlines())
    assert float(row["accuracy_mean"]) == pytest.approx(0.55)
    assert float(row["accuracy_sd"]) == pytest.approx(np.std([1, 1, 0.2, 0], ddof=1), abs=1e-6)
    assert row["auc_mean"] == row["accuracy_difference"] == ""


def test_slide_without_fold_counts_as_ungraded():
    labels = [*LABELS, Label("blank", 0), Label("trained on", 0)]
    grades = [*build_grades(100), SlideGrade("blank", "no_tissue")]
    (result,) = compare_methods(labels, {"a": grades}, FOLDS, {}).methods
    assert result.pooled.ungraded == {"blank": "no_tissue"}

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as reference

from gleason.cohort.labels import Label
from gleason.evaluation.metrics import compute_metrics, compute_quadratic_kappa, fit_thresholds
from gleason.evaluation.sample import EvaluationSample, pair_grades_with_labels
from gleason.results import SlideGrade

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")

ALL_GRADES = list(range(6))
grade = st.integers(0, 5)
tied_scores = st.tuples(*[st.sampled_from([0, 0.1, 0.5, 0.9])] * 6)
slides = st.lists(st.tuples(grade, grade, tied_scores), min_size=1, max_size=25)


def build_cohort(rows):
    labels = [Label(f"{i:04}", row[0]) for i, row in enumerate(rows)]
    return labels, [SlideGrade(f"{i:04}", "ok", "", *row[1:]) for i, row in enumerate(rows)]


def compute_with_scikit_learn(labels, predicted, scores):
    def compute_auc(positive, score):
        return reference.roc_auc_score(positive, score) if len(set(positive)) == 2 else np.nan

    expected = {
        "qwk": reference.cohen_kappa_score(
            labels, predicted, labels=ALL_GRADES, weights="quadratic"
        ),
        "linear_kappa": reference.cohen_kappa_score(
            labels, predicted, labels=ALL_GRADES, weights="linear"
        ),
        "accuracy": reference.accuracy_score(labels, predicted),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, predicted),
        "argmax_accuracy": reference.accuracy_score(labels, scores.argmax(1)),
        "cancer_auc": compute_auc(labels > 0, 1 - scores[:, 0]),
    }
    aucs = [compute_auc(labels == g, scores[:, g]) for g in ALL_GRADES]
    expected["auc"] = np.nanmean(aucs) if len(set(labels)) > 1 else np.nan
    per_grade = reference.precision_recall_fscore_support(
        labels, predicted, labels=ALL_GRADES, zero_division=np.nan
    )
    for name, values in zip(
        ("precision", "recall", "f1", "auc"), (*per_grade[:3], aucs), strict=True
    ):
        expected |= {f"{name}_{g}": values[g] for g in ALL_GRADES}
    for name, cut in (("cancer", 1), ("group_2_or_higher", 2), ("group_3_or_higher", 3)):
        expected[f"{name}_specificity"], expected[f"{name}_sensitivity"] = reference.recall_score(
            labels >= cut,
            predicted >= cut,
            labels=[False, True],
            average=None,
            zero_division=np.nan,
        )
    return expected


@settings(max_examples=25)
@given(slides)
def test_compute_metrics_equals_scikit_learn(rows):
    expected = compute_with_scikit_learn(*map(np.array, zip(*rows, strict=True)))
    actual = compute_metrics(*build_cohort(rows)).to_json()
    json.dumps(actual, allow_nan=False)
    for name, value in expected.items():
        assert actual[name] == (None if np.isnan(value) else pytest.approx(value)), name


@settings(max_examples=20)
@given(slides, st.lists(st.integers(1, 3), min_size=13, max_size=13))
def test_bootstrap_draw_equals_cohort_with_repeated_patients(rows, repeats):
    labels, grades = build_cohort(rows)
    patients = {label.slide_id: str(i // 2) for i, label in enumerate(labels)}
    counts = np.array([repeats[: (len(rows) + 1) // 2]], np.int32)
    actual = EvaluationSample.from_pairs(
        pair_grades_with_labels(labels, grades), patients
    ).build_statistics()(counts)
    repeated = [row for i, row in enumerate(rows) for _ in range(repeats[i // 2])]
    for name, value in compute_with_scikit_learn(
        *map(np.array, zip(*repeated, strict=True))
    ).items():
        assert actual[name][0] == pytest.approx(value, nan_ok=True), name


def test_quadratic_kappa_matches_worked_example():
    assert compute_quadratic_kappa(
        [0, 1, 2, 3, 4, 5, 0, 1], [0, 1, 2, 4, 4, 3, 1, 1]
    ) == pytest.approx(0.85)
    assert compute_quadratic_kappa([2, 2], [2, 2]) is None


def test_interval_width_follows_patient_count():
    labels, grades = build_cohort([(0, i // 4 % 2) for i in range(400)])
    patients = {label.slide_id: str(i // 4) for i, label in enumerate(labels)}
    for groups, independent in ((None, 400), (patients, 100)):
        margin = 1.96 * 0.5 / np.sqrt(independent)
        interval = compute_metrics(labels, grades, groups=groups).metrics["accuracy"].interval
        assert interval == pytest.approx((0.5 - margin, 0.5 + margin), abs=0.013)


def test_perfect_proportion_has_clopper_pearson_interval_by_patient():
    labels, grades = build_cohort([(1, 1)] * 20 + [(0, 1)] * 12)
    patients = {label.slide_id: str(i // 2) for i, label in enumerate(labels)}
    metrics = compute_metrics(labels, grades, groups=patients).metrics
    assert metrics["cancer_sensitivity"].interval == pytest.approx(
        binomtest(10, 10).proportion_ci()
    )
    assert metrics["cancer_specificity"].interval == pytest.approx(binomtest(0, 6).proportion_ci())


@settings(max_examples=20)
@given(slides)
def test_fit_thresholds_maximises_youden_index(rows):
    labels, _, scores = map(np.array, zip(*rows, strict=True))
    predicted = scores >= fit_thresholds(labels, scores)
    for g in ALL_GRADES:
        positive = labels == g
        if positive.all() or not positive.any():
            assert (predicted[:, g] == positive).all()
            continue
        candidates = scores[:, g, None] >= scores[:, g]
        best = (candidates[positive].mean(0) - candidates[~positive].mean(0)).max()
        youden = predicted[positive, g].mean() - predicted[~positive, g].mean()
        assert youden == pytest.approx(best)


def test_threshold_accuracy_needs_all_six_decisions_right():
    decisions = {"0000": [1, 0, 0, 0, 0, 0], "0001": [0, 1, 1, 0, 0, 0]}
    actual = compute_metrics(*build_cohort([(0, 0), (1, 1)]), thresholded=decisions).to_json()
    assert actual["threshold_accuracy"] == 0.5
    assert actual["mean_threshold_accuracy"] == pytest.approx(11 / 12)

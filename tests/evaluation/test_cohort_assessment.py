"""Each statistic is checked against scikit-learn, SciPy or pandas on a simulated cohort."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from scipy.stats import bootstrap
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, cohen_kappa_score, precision_recall_fscore_support

from gleason.cohort.labels import Label
from gleason.cohort.splits.groups import group_slides
from gleason.errors import SettingsError
from gleason.evaluation.cohort_assessment import assess_cohort, describe_unit
from gleason.evaluation.config import EvaluationConfig
from gleason.results import SlideGrade

READER_NOISE = {"D": 0.3, "A": 0.7, "C": 1.2, "B": 2.0}
MODEL_NOISE = 0.95
PROBABILITIES = [f"p{grade}" for grade in range(6)]
CUTS = {"cancer": 1, "group_2_or_higher": 2, "group_3_or_higher": 3}


def compute_kappa(first, second, weights="quadratic"):
    is_shared = first.notna() & second.notna()
    return cohen_kappa_score(first[is_shared], second[is_shared], labels=range(6), weights=weights)


@pytest.fixture(scope="module")
def frame():
    """900 slides of 300 patients. Each reader skips a fifth of the slides."""
    rng, count = np.random.default_rng(0), 900
    frame = pd.DataFrame({"label": rng.integers(6, size=count), "patient": np.arange(count) // 3})
    for reader, noise in READER_NOISE.items():
        grades = (frame.label + rng.normal(0, noise, count)).round().clip(0, 5)
        frame[reader] = grades.where(rng.random(count) > 0.2)
    signal = (frame.label + rng.normal(0, MODEL_NOISE, count)).to_numpy()
    frame[PROBABILITIES] = softmax(-((signal[:, None] - np.arange(6)) ** 2), axis=1)
    frame["predicted"] = frame[PROBABILITIES].to_numpy().argmax(1)
    frame["is_flagged"] = frame[PROBABILITIES].max(axis=1) < 0.55
    frame["scanner"] = rng.choice(["10", "9", ""], count)
    return frame


@pytest.fixture(scope="module")
def assessment(frame):
    labels, grades = [], []
    for index, row in enumerate(frame.to_dict("records")):
        readings = tuple((name, int(row[name])) for name in READER_NOISE if not np.isnan(row[name]))
        subgroups = (("scanner", row["scanner"] or None),)
        patient, slide_id = f"P{row['patient']}", f"{index:03}"
        labels.append(
            Label(slide_id, row["label"], patient=patient, subgroups=subgroups, readings=readings)
        )
        probabilities = tuple(row[name] for name in PROBABILITIES)
        grade_set = tuple(grade for grade in range(6) if probabilities[grade] > 0.1)
        reasons = ("uncertain",) * row["is_flagged"]
        grades.append(
            SlideGrade(slide_id, "ok", "", row["predicted"], probabilities, grade_set, reasons)
        )
    return assess_cohort(labels, grades, EvaluationConfig(thresholds=(0.2,)))


@pytest.fixture(scope="module")
def metrics(assessment):
    return json.loads(json.dumps(assessment.to_json(), allow_nan=False))


def test_operating_points_equal_scikit_learn(frame, metrics):
    assert len(metrics["operating_points"]) == 9
    for point in metrics["operating_points"]:
        cut = CUTS[point["finding"]]
        predicted = {
            "grade": frame.predicted >= cut,
            "grade_or_review": (frame.predicted >= cut) | frame.is_flagged,
            "probability": frame[PROBABILITIES[cut:]].sum(axis=1) >= 0.2,
        }[point["rule"]]
        precision, recall, *_ = precision_recall_fscore_support(frame.label >= cut, predicted)
        names = ("npv", "ppv", "specificity", "sensitivity", "ruled_out", "false_negatives")
        missed_count = ((frame.label >= cut) & ~predicted).sum()
        expected = [*precision, *recall, 1 - predicted.mean(), missed_count]
        assert [point[name] for name in names] == pytest.approx(expected)


def test_operating_point_interval_matches_scipy_bootstrap_of_patients(frame, metrics):
    is_negative = frame.predicted < 3
    outcomes = pd.DataFrame({"correct": is_negative & (frame.label < 3), "total": is_negative})
    expected = bootstrap(
        tuple(outcomes.groupby(frame.patient).sum().to_numpy().T),
        lambda correct, total, axis: correct.sum(axis) / total.sum(axis),
        paired=True,
        method="percentile",
        rng=0,
    ).confidence_interval
    (point,) = [p for p in metrics["operating_points"][6:] if p["rule"] == "grade"]
    assert point["intervals"]["npv"] == pytest.approx(expected, abs=0.004)


def test_reliability_equals_scikit_learn(frame, assessment, metrics):
    tasks = {
        "grade": (frame.predicted == frame.label, frame[PROBABILITIES].max(axis=1)),
        "cancer": (frame.label > 0, (1 - frame.p0).round(12)),
    }
    errors = {"grade": metrics["calibration_error"], "cancer": metrics["cancer_calibration_error"]}
    for name, (outcomes, probabilities) in tasks.items():
        observed, predicted = calibration_curve(
            outcomes, probabilities, n_bins=10, strategy="quantile"
        )
        bins = assessment.reliability[name].bins
        assert [item.frequency.value for item in bins] == pytest.approx(observed)
        assert [item.probability for item in bins] == pytest.approx(predicted)
        sizes = pd.qcut(probabilities, 10, duplicates="drop").value_counts(sort=False)
        assert errors[name] == pytest.approx(np.average(abs(observed - predicted), weights=sizes))


def test_coverage_and_review_accuracy_equal_direct_counts(frame, metrics):
    in_set = frame[PROBABILITIES].to_numpy() > 0.1
    assert metrics["coverage"] == pytest.approx(in_set[frame.index, frame.label].mean())
    assert metrics["mean_set_size"] == pytest.approx(in_set.sum(1).mean())
    for is_flagged, rows in frame.groupby("is_flagged"):
        subset = metrics["by_review"]["flagged" if is_flagged else "not_flagged"]
        assert subset["accuracy"] == pytest.approx(accuracy_score(rows.label, rows.predicted))


def test_subgroups_and_cases_equal_scikit_learn(frame, metrics):
    subgroups = metrics["subgroups"]["scanner"]
    assert list(subgroups) == ["9", "10", "(missing)"]
    for value, rows in frame.groupby("scanner"):
        expected = compute_kappa(rows.label, rows.predicted)
        assert subgroups[value or "(missing)"]["qwk"] == pytest.approx(expected)
    cases = frame.groupby("patient")[["label", "predicted"]].max()
    assert metrics["cases"]["graded"] == 300
    assert metrics["cases"]["qwk"] == pytest.approx(compute_kappa(cases.label, cases.predicted))


@pytest.mark.parametrize("weights", ["quadratic", "linear"])
def test_panel_kappas_equal_scikit_learn(frame, metrics, weights):
    panel = metrics["readers"].get(weights, metrics["readers"])
    pairwise = pd.DataFrame(index=list(READER_NOISE), columns=list(READER_NOISE), dtype=float)
    for first, second in combinations(READER_NOISE, 2):
        expected = compute_kappa(frame[first], frame[second], weights)
        pairwise.loc[first, second] = pairwise.loc[second, first] = expected
        assert panel["pairwise_kappa"][first][second] == pytest.approx(expected)
    assert panel["reader_mean_kappa"] == pytest.approx(pairwise.mean().to_dict())
    model = {name: compute_kappa(frame[name], frame.predicted, weights) for name in READER_NOISE}
    assert panel["model_kappa"] == pytest.approx(model)
    mean = np.mean(list(model.values()))
    assert panel["model_mean_kappa"] == pytest.approx(mean)
    assert panel["model_rank"] == 1 + (pairwise.mean() > mean).sum()
    lower, upper = panel["model_mean_kappa_interval"]
    assert mean - 0.05 < lower < mean < upper < mean + 0.05


def test_simulated_panel_recovers_order_of_reader_noise(metrics):
    means = metrics["readers"]["reader_mean_kappa"]
    assert sorted(means, key=means.get, reverse=True) == sorted(READER_NOISE, key=READER_NOISE.get)


def test_reader_with_too_few_slides_is_in_no_mean():
    labels = [
        Label(str(g), g, readings=(("A", g), ("B", g), ("C", 5))[: 2 + (g < 2)]) for g in range(6)
    ]
    grades = [SlideGrade(label.slide_id, "ok", "", label.grade) for label in labels]
    kappa = assess_cohort(labels, grades, EvaluationConfig()).readers.quadratic
    assert kappa.reader_means == {"A": 1, "B": 1, "C": None}
    assert (kappa.model_mean.value, kappa.model_rank) == (1, 1)


def test_ungraded_slide_is_never_benign_in_its_centre_or_case():
    labels = [Label("a", 0, centre="A", patient="P"), Label("b", 4, centre="B", patient="P")]
    labels.append(Label("c", 0, centre="B", patient="Q"))
    grades = [SlideGrade("a", "ok", "", 0), SlideGrade("b", "no_tissue")]
    result = assess_cohort(labels, grades, EvaluationConfig())
    assert (result.graded, result.accuracy, result.auc) == (1, 1, None)
    assert result.ungraded == result.centres["B"].ungraded == {"b": "no_tissue", "c": "missing"}
    assert result.centres["B"].accuracy is None
    assert (result.cases.graded, result.cases.ungraded) == (0, dict.fromkeys("ac", "incomplete"))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, "slides"),
        ({"patient": "PPQR"}, "patients"),
        ({"patient": "PPQR", "case": "PPQR"}, "cases"),
        ({"patient": "PPQR", "group": "XXXY"}, "values of 'site'"),
        ({"patient": "PPQQ", "group": "XYYZ"}, "groups of slides linked by 'site'"),
    ],
)
def test_describe_unit_names_what_is_resampled(columns, expected):
    labels = [
        replace(Label(str(index), 0), **{name: values[index] for name, values in columns.items()})
        for index in range(4)
    ]
    group_column = "site" if "group" in columns else None
    assert describe_unit(labels, group_slides(labels), group_column).startswith(expected)


def test_evaluation_config_validates_thresholds():
    assert EvaluationConfig.from_options({"threshold": 0.3}).thresholds == (0.3,)
    with pytest.raises(SettingsError, match=r"--threshold must be in \(0, 1\); got 5"):
        EvaluationConfig.from_options({"threshold": [0.5, 5]})

import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from gleason.cohort.labels import Label
from gleason.evaluation.comparison import compare_methods
from gleason.evaluation.config import EvaluationConfig
from gleason.reports.pages.comparison import write_comparison
from gleason.reports.pages.run import MaskOverlay, find_disagreements, write_evaluation
from gleason.results import SlideGrade

MARKUP = "<script>$\\oops{$\x01/../"
LABELS = [
    Label(
        f"{MARKUP}{index}",
        index % 6,
        patient=str(index // 2),
        centre=MARKUP,
        subgroups=((MARKUP, f"{MARKUP}{index % 2}"),),
        readings=((MARKUP, index % 6), ("Model", index % 5)),
    )
    for index in range(12)
]
GRADES = [
    SlideGrade(label.slide_id, "ok", "", 5, tuple(np.eye(6)[label.grade]), (4, 5))
    for label in LABELS[1:]
]
CURVES = [
    {"fold": 0, "stage": 0, "epoch": epoch, "training_loss": 1 / epoch}
    | {"validation_loss": None, "validation_qwk": None}
    for epoch in (1, 2)
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluation")
    write_evaluation(
        directory,
        LABELS,
        GRADES,
        title=MARKUP,
        config=EvaluationConfig(),
        notes=[MARKUP],
        left_out={"used_in_training": 7},
        curves=CURVES,
        overlays=[MaskOverlay(MARKUP, b"jpeg", None)],
        synthetic=True,
    )
    return directory


def test_report_has_every_section_and_escapes_text(directory):
    page = (directory / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert page.count('src="data:image/svg+xml') == len(list(directory.glob("figures/*.svg"))) == 10
    expected = (
        *("1 labelled slide without a grade", "7 used in training", "resampling 6 patients"),
        *("synthetic", "Operating points", "Calibration", "Reader panel", "By case", "By subgroup"),
    )
    assert [text for text in expected if text not in page] == []


def test_every_figure_is_vector_svg_with_its_data(directory):
    metrics = json.loads((directory / "metrics.json").read_text())
    tables = {}
    for name in metrics["figures"]:
        root = ElementTree.parse(directory / "figures" / f"{name}.svg").getroot()
        assert root.findall(".//{*}text")
        assert not root.findall(".//{*}script") + root.findall(".//{*}image")
        tables[name] = pd.read_csv(directory / "figures" / f"{name}.csv")
    assert tables["confusion"]["count"].to_numpy().reshape(6, 6).tolist() == metrics["confusion"]
    assert tables["learning"].training_loss.tolist() == [1, 0.5]
    assert tables["subgroups"].slides.tolist() == [11, 11, 5, 6]
    cancer = tables["detection_roc"].query("curve == 'Cancer'")
    assert np.trapezoid(cancer.true_positive_rate, cancer.false_positive_rate) == 1


def test_comparison_report_accepts_method_that_graded_nothing(tmp_path):
    fold_of = {label.slide_id: 0 for label in LABELS}
    comparison = compare_methods(LABELS, {MARKUP: GRADES, "none": []}, fold_of, {})
    metrics = write_comparison(tmp_path, comparison, curves={MARKUP: CURVES})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "12 not graded" in page
    assert metrics["methods"]["none"]["differences"]["qwk"] is None
    assert {path.stem for path in tmp_path.glob("figures/*.svg")} == set(metrics["figures"])


def test_find_disagreements_lists_large_errors_and_missed_cancers_worst_first():
    grades = {"near": (2, 3), "missed": (1, 0), "far": (1, 5), "right": (0, 0), "two": (4, 2)}
    pairs = [(Label(s, a), SlideGrade(s, "ok", "", b)) for s, (a, b) in grades.items()]
    assert [label.slide_id for label, _ in find_disagreements(pairs)] == ["far", "two", "missed"]

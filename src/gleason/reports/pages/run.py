"""The outputs that describe one model on one cohort, for `train` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gleason.cohort.labels import Label
from gleason.evaluation.cohort_assessment import CohortAssessment, assess_cohort
from gleason.evaluation.config import EvaluationConfig
from gleason.evaluation.metrics import OVERALL_METRICS, PER_GRADE_METRICS
from gleason.evaluation.sample import Decisions, LabelledGrade
from gleason.grades import GRADES
from gleason.reports.figures import charts
from gleason.reports.pages.evaluation_files import (
    REPORT_NAME,
    TEMPLATE_LABELS,
    Charts,
    draw_model_charts,
    list_subgroups,
    write_metrics_and_figures,
)
from gleason.reports.pages.rendering import write_page
from gleason.results import SlideGrade

MAX_LISTED_SLIDES = 25


@dataclass(frozen=True)
class MaskOverlay:
    """A JPEG of a model's map under the pathologist's outline, and its tile-level AUC."""

    slide_id: str
    image: bytes
    auc: float | None


def write_evaluation(
    directory: Path,
    labels: Sequence[Label],
    grades: Sequence[SlideGrade],
    *,
    title: str,
    config: EvaluationConfig,
    notes: Sequence[str] = (),
    groups: Mapping[str, str] | None = None,
    thresholded: Decisions | None = None,
    left_out: Mapping[str, int] | None = None,
    provenance: Mapping[str, Any] | None = None,
    extra_metrics: Mapping[str, Any] | None = None,
    curves: Sequence[charts.CurveRow] = (),
    overlays: Sequence[MaskOverlay] = (),
    tile_auc: float | None = None,
    synthetic: bool = False,
) -> tuple[CohortAssessment, dict[str, Any]]:
    """Score `grades`, and write metrics.json, report.html and `figures/` to `directory`.

    Args:
        directory: An output directory that the caller has claimed.
        labels: The reference grades of the slides to score.
        grades: The predictions.
        title: The report's heading.
        config: The seed and the thresholds.
        notes: Caveats, which are shown under the headline and stored in metrics.json.
        groups: Each slide's resampling unit. Default: the labels' patients and groups.
        thresholded: The decisions from which the threshold accuracies are computed.
        left_out: The number of slides that are not in `labels`, by reason.
        provenance: The result of `build_provenance`.
        extra_metrics: Further keys of metrics.json.
        curves: The training history.
        overlays: Maps of slides that have masks.
        tile_auc: The mean tile-level AUC on those slides.
        synthetic: Whether the slides are synthetic.

    Returns:
        The assessment, and the content of metrics.json.

    Raises:
        OutputError: A file cannot be written.
    """
    assessment = assess_cohort(labels, grades, config, groups=groups, thresholded=thresholded)
    figures = _draw_charts(assessment, curves)
    write_page(
        directory / REPORT_NAME,
        "run.html",
        **TEMPLATE_LABELS,
        title=title,
        assessment=assessment,
        subgroups=list_subgroups(assessment),
        figures=figures,
        notes=notes,
        left_out=left_out or {},
        provenance=provenance,
        synthetic=synthetic,
        disagreements=find_disagreements(assessment.pairs),
        messages={grade.slide_id: grade.message for grade in grades},
        max_listed=MAX_LISTED_SLIDES,
        overlays=overlays,
        tile_auc=tile_auc,
    )
    metrics = assessment.to_json() | {
        "left_out": dict(left_out or {}),
        "tile_auc": tile_auc,
        "synthetic": synthetic,
        "notes": list(notes),
        "provenance": provenance,
        **(extra_metrics or {}),
    }
    return assessment, write_metrics_and_figures(directory, metrics, figures)


def find_disagreements(pairs: Sequence[LabelledGrade]) -> list[LabelledGrade]:
    """Return the slides that are two or more grades off or wrong about cancer, worst first."""

    def compute_severity(pair: LabelledGrade) -> tuple[int, bool, float]:
        label, grade = pair
        predicted = grade.isup_grade or 0
        improbability = 1 - grade.probabilities[label.grade] if grade.probabilities else 0
        return abs(label.grade - predicted), (label.grade == 0) != (predicted == 0), improbability

    severe = (pair for pair in pairs if compute_severity(pair)[:2] >= (1, True))
    return sorted(severe, key=compute_severity, reverse=True)


def _draw_charts(assessment: CohortAssessment, curves: Sequence[charts.CurveRow]) -> Charts:
    by_grade = {
        name: [assessment.metrics[f"{metric}_{grade}"].value for grade in GRADES]
        for metric, name in PER_GRADE_METRICS.items()
        if metric != "auc" or assessment.auc is not None
    }
    figures = {
        **draw_model_charts(assessment, curves),
        "by_grade": charts.draw_radar_chart(by_grade),
        "detection_roc": charts.draw_finding_roc_chart(assessment.sample),
    }
    if subgroups := list_subgroups(assessment):
        items = [(n, s.graded, s.metrics) for n, s in {"All": assessment, **subgroups}.items()]
        panels = {metric: OVERALL_METRICS[metric] for metric in ("qwk", "accuracy")}
        figures["subgroups"] = charts.draw_forest_chart(items, panels)
    if assessment.cases:
        figures["case_confusion"] = charts.draw_confusion_chart(assessment.cases.confusion)
    if assessment.readers:
        figures["readers"] = charts.draw_reader_chart(assessment.readers.quadratic)
        figures["reader_pairs"] = charts.draw_pairwise_kappa_chart(assessment.readers.quadratic)
    return figures

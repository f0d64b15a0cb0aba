"""The outputs that compare several models, for `compare` and `evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gleason.evaluation.comparison import Comparison
from gleason.evaluation.metrics import OVERALL_METRICS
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
from gleason.reports.paths import sanitise_file_name

COMPARISON_NAME = "comparison.csv"


def write_comparison(
    directory: Path,
    comparison: Comparison,
    *,
    notes: Sequence[str] = (),
    left_out: Mapping[str, int] | None = None,
    provenance: Mapping[str, Any] | None = None,
    extra_metrics: Mapping[str, Any] | None = None,
    curves: Mapping[str, Sequence[charts.CurveRow]] | None = None,
    synthetic: bool = False,
) -> dict[str, Any]:
    """Write comparison.csv, metrics.json, report.html and `figures/` to `directory`.

    `curves` holds each method's training history. The other keyword arguments are those of
    `write_evaluation`.

    Returns:
        The content of metrics.json.

    Raises:
        OutputError: A file cannot be written.
    """
    assessments = {result.method: result.pooled for result in comparison.methods}
    defined_metrics = [
        metric
        for metric in OVERALL_METRICS
        if metric == "qwk" or any(a.metrics[metric].value is not None for a in assessments.values())
    ]
    figures = dict(_draw_summary_charts(comparison, has_auc="auc" in defined_metrics))
    prefixes = {method: f"{sanitise_file_name(method)}-" for method in assessments}
    for method, assessment in assessments.items():
        model_charts = draw_model_charts(assessment, (curves or {}).get(method, ()))
        figures |= {prefixes[method] + name: chart for name, chart in model_charts.items()}
    write_page(
        directory / REPORT_NAME,
        "comparison.html",
        **TEMPLATE_LABELS,
        comparison=comparison,
        subgroups={method: list_subgroups(assessments[method]) for method in assessments},
        defined_metrics=defined_metrics,
        figures=figures,
        prefixes=prefixes,
        notes=notes,
        left_out=left_out or {},
        provenance=provenance,
        synthetic=synthetic,
    )
    comparison.write_csv(directory / COMPARISON_NAME)
    metrics = comparison.to_json() | {
        "left_out": dict(left_out or {}),
        "synthetic": synthetic,
        "notes": list(notes),
        "provenance": provenance,
        **(extra_metrics or {}),
    }
    return write_metrics_and_figures(directory, metrics, figures)


def _draw_summary_charts(comparison: Comparison, *, has_auc: bool) -> Charts:
    results = comparison.methods
    items = [
        (
            result.method,
            result.pooled.graded,
            result.pooled.metrics | {f"{m}_difference": e for m, e in result.differences.items()},
        )
        for result in results
    ]
    panels = {"qwk": OVERALL_METRICS["qwk"]}
    if len(results) > 1:
        panels["qwk_difference"] = "Paired difference from the first"
    figures = {"comparison": charts.draw_forest_chart(items, panels)}
    for metric in ("f1", "auc") if has_auc else ("f1",):
        figures[f"{metric}_by_grade"] = charts.draw_radar_chart(
            {r.method: [r.pooled.metrics[f"{metric}_{g}"].value for g in GRADES] for r in results}
        )
    return figures

"""The files that the evaluation and comparison reports share: metrics.json and `figures/`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from gleason.evaluation.cohort_assessment import CohortAssessment
from gleason.evaluation.metrics import OVERALL_METRICS, PER_GRADE_METRICS, Assessment
from gleason.evaluation.operating_points import OPERATING_METRICS
from gleason.files import write_bytes, write_csv, write_json
from gleason.reports.figures import charts

REPORT_NAME = "report.html"
METRICS_NAME = "metrics.json"
FIGURE_DIRECTORY = "figures"

TEMPLATE_LABELS = {
    "overall_names": OVERALL_METRICS,
    "per_grade_names": PER_GRADE_METRICS,
    "operating_names": OPERATING_METRICS,
    "grade_names": charts.GRADE_LABELS,
    "finding_names": {
        "cancer": "Cancer",
        "group_2_or_higher": "Grade group 2 or higher",
        "group_3_or_higher": "Grade group 3 or higher",
    },
}

Charts = Mapping[str, charts.Chart | None]
"""Charts by file stem. None is a chart that the data cannot give."""


def draw_model_charts(assessment: CohortAssessment, curves: Sequence[charts.CurveRow]) -> Charts:
    """Draw the charts that both reports show for each model."""
    return {
        "confusion": charts.draw_confusion_chart(assessment.confusion),
        "roc": charts.draw_grade_roc_chart(assessment.sample),
        "reliability": charts.draw_reliability_chart(assessment.reliability),
        "learning": charts.draw_learning_chart(curves),
    }


def list_subgroups(assessment: CohortAssessment) -> dict[str, Assessment]:
    """Return each subgroup under the name "column: value", and each centre that is not one."""
    subgroups = {
        f"{column}: {value}": subgroup
        for column, values in assessment.subgroups.items()
        for value, subgroup in values.items()
    }
    if assessment.centres in assessment.subgroups.values():
        return subgroups
    return {f"Centre: {name}": centre for name, centre in assessment.centres.items()} | subgroups


def write_metrics_and_figures(
    directory: Path, metrics: Mapping[str, Any], figures: Charts
) -> dict[str, Any]:
    """Write each figure as SVG and CSV, and metrics.json with the figures' names added.

    A figure that the previous metrics.json lists and this run does not have is deleted. No other
    file is.

    Returns:
        The content of metrics.json.
    """
    drawn = {name: chart for name, chart in figures.items() if chart}
    figure_directory = directory / FIGURE_DIRECTORY
    with suppress(OSError, ValueError, KeyError, TypeError):
        stale = set(json.loads((directory / METRICS_NAME).read_bytes())["figures"]) - set(drawn)
        for path in list(figure_directory.iterdir()):
            if path.stem in stale and path.suffix in (".svg", ".csv"):
                path.unlink()
    for name, chart in drawn.items():
        write_bytes(figure_directory / f"{name}.svg", chart.svg)
        write_csv(figure_directory / f"{name}.csv", list(chart.rows[0]), chart.rows)
    content = {**metrics, "figures": list(drawn)}
    write_json(directory / METRICS_NAME, content)
    return content

"""The charts of the evaluation reports, as SVG together with the plotted data.

The colours are Okabe and Ito's, and lines also differ in dash pattern, for colour-blind readers.
"""

import io
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gleason.arrays import Float64Array, Mask
from gleason.evaluation.intervals import Estimate
from gleason.evaluation.readers import PanelKappa
from gleason.evaluation.reliability import ReliabilityCurve
from gleason.evaluation.sample import EvaluationSample
from gleason.evaluation.statistics import FINDINGS, compute_roc_curve, divide_or_nan
from gleason.grades import GRADES

CurveRow = Mapping[str, Any]
"""The keys are fold, stage, epoch, training_loss, validation_loss and validation_qwk."""

GRADE_LABELS = [f"GG{grade}" if grade else "Benign" for grade in GRADES]
FINDING_LABELS = {"cancer": "Cancer", "group_2_or_higher": "GG2+", "group_3_or_higher": "GG3+"}

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#1c2430")
_LINE_STYLES = ("-", "--", "-.", ":")
_GRID_COLOUR, _TEXT_COLOUR = "#d9dee5", _COLOURS[-1]
_MAX_LABEL_LENGTH = 40
_RELIABILITY_LABELS = {"grade": "Most probable grade", "cancer": "Cancer"}
_LEARNING_CURVES = {
    "training_loss": "Training loss",
    "validation_loss": "Validation loss",
    "validation_qwk": "Validation kappa",
}
# Text stays editable and is never parsed as TeX, and equal data give equal bytes.
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gleason",
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": _GRID_COLOUR,
    "grid.linewidth": 0.5,
    "legend.edgecolor": _GRID_COLOUR,
    "legend.fontsize": 9,
}


@dataclass(frozen=True)
class Chart:
    """An SVG image, and the plotted values as rows with the same keys."""

    svg: bytes
    rows: list[dict[str, object]]


@rc_context(_STYLE)
def draw_confusion_chart(confusion: Sequence[Sequence[int]]) -> Chart:
    """Draw (6, 6) counts, with each row also as fractions of its label's total."""
    counts = np.array(confusion)
    fractions = divide_or_nan(counts, counts.sum(1, keepdims=True))
    figure, axes = _create_square_axes("Predicted", "Label", left=0.2)
    _draw_matrix(axes, fractions, GRADE_LABELS)
    for row, column in np.argwhere(counts):
        colour = "white" if fractions[row, column] > 0.6 else _TEXT_COLOUR
        style: dict[str, Any] = {"ha": "center", "color": colour}
        axes.text(column, row, f"{fractions[row, column]:.2f}", va="bottom", **style)
        axes.text(column, row + 0.08, f"{counts[row, column]:,}", va="top", size=8, **style)
    rows: list[dict[str, object]] = [
        {"label": row, "predicted": column, "count": count}
        | {"fraction": fractions[row, column] if counts[row].any() else None}
        for (row, column), count in np.ndenumerate(counts)
    ]
    return _render_chart(figure, rows)


def draw_grade_roc_chart(sample: EvaluationSample) -> Chart | None:
    """Draw each grade's ROC curve against the rest, or return None if there is no curve."""
    if sample.probabilities is None:
        return None
    tasks = zip(np.equal.outer(GRADES, sample.true_grades), sample.probabilities.T, strict=True)
    return _draw_roc_chart(dict(zip(GRADE_LABELS, tasks, strict=True)))


def draw_finding_roc_chart(sample: EvaluationSample) -> Chart | None:
    """Draw the ROC curve of each of `FINDINGS`, or return None if there is no curve."""
    tasks = {
        FINDING_LABELS[finding]: (sample.true_grades >= cut, scores)
        for finding, cut in FINDINGS.items()
        if (scores := sample.compute_finding_probabilities(finding)) is not None
    }
    return _draw_roc_chart(tasks)


@rc_context(_STYLE)
def _draw_roc_chart(tasks: Mapping[str, tuple[Mask, Float64Array]]) -> Chart | None:
    if not any(is_positive.any() and not is_positive.all() for is_positive, _ in tasks.values()):
        return None
    figure, axes = _create_probability_axes("False positive rate", "True positive rate")
    rows: list[dict[str, object]] = []
    for index, (name, (is_positive, scores)) in enumerate(tasks.items()):
        if is_positive.any() and not is_positive.all():
            false_rates, true_rates, thresholds = compute_roc_curve(is_positive, scores)
            label = f"{name}  {np.trapezoid(true_rates, false_rates):.3f}"
            axes.plot(false_rates, true_rates, label=label, **_get_line_style(index))
            rows += [
                {"curve": name, "threshold": t, "false_positive_rate": x, "true_positive_rate": y}
                for t, x, y in zip(thresholds, false_rates, true_rates, strict=True)
            ]
    axes.legend(title="AUC", loc="lower right")
    return _render_chart(figure, rows)


@rc_context(_STYLE)
def draw_reliability_chart(curves: Mapping[str, ReliabilityCurve]) -> Chart | None:
    """Draw observed frequency against predicted probability, or return None without `curves`."""
    if not curves:
        return None
    figure, axes = _create_probability_axes("Predicted probability", "Observed frequency")
    rows: list[dict[str, object]] = []
    for index, (name, curve) in enumerate(curves.items()):
        style, x = _get_line_style(index), [item.probability for item in curve.bins]
        values, lower, upper = _convert_to_arrays([item.frequency for item in curve.bins])
        label = f"{_RELIABILITY_LABELS[name]}  {curve.calibration_error:.3f}"
        axes.vlines(x, lower, upper, color=style["color"], linewidth=1, alpha=0.6)
        axes.plot(x, values, marker="o", markersize=4, label=label, **style)
        rows += [
            {"curve": name, "slides": item.slide_count, "probability": item.probability}
            | _flatten_estimate("frequency", item.frequency)
            for item in curve.bins
        ]
    axes.legend(title="Calibration error", loc="best")
    return _render_chart(figure, rows)


@rc_context(_STYLE)
def draw_radar_chart(series: Mapping[str, Sequence[float | None]]) -> Chart:
    """Draw six values from 0 to 1 per series, one spoke per grade. None leaves a gap."""
    column_count = 4 if max(map(len, series)) < 10 else 2
    legend_height = 0.25 + 0.2 * -(-len(series) // column_count)
    height = 3.75 + legend_height
    figure = Figure((4.4, height))
    bounds = (0.1, (legend_height + 0.3) / height, 0.8, 3.05 / height)
    axes = figure.add_axes(bounds, projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    angles = np.linspace(0, 2 * np.pi, len(GRADES) + 1)
    lines = []
    for index, values in enumerate(series.values()):
        closed, style = np.array([*values, values[0]], np.float64), _get_line_style(index)
        lines += axes.plot(angles, closed, marker="o", markersize=3, clip_on=False, **style)
    axes.set(xticks=angles[:-1], xticklabels=GRADE_LABELS, ylim=(0, 1), rlabel_position=30)
    axes.tick_params(axis="y", labelsize=8, labelcolor="#5a6472")
    axes.spines[:].set_color(_GRID_COLOUR)
    names = list(map(_format_label, series))
    figure.legend(lines, names, loc="lower center", ncols=column_count, frameon=False)
    rows: list[dict[str, object]] = [
        {"series": name, "grade": grade, "value": value}
        for name, values in series.items()
        for grade, value in enumerate(values)
    ]
    return _render_chart(figure, rows)


@rc_context(_STYLE)
def draw_learning_chart(rows: Sequence[CurveRow]) -> Chart | None:
    """Draw a row of panels per training stage and a line per fold, or None without `rows`."""
    if not rows:
        return None
    stages: dict[int, dict[int, list[CurveRow]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        stages[row["stage"]][row["fold"]].append(row)
    columns = [name for name in _LEARNING_CURVES if any(row[name] is not None for row in rows)]
    folds = sorted({row["fold"] for row in rows})
    legend_height = 0.2 * -(-len(folds) // 8)
    height = 0.2 + legend_height + 2.4 * len(stages)
    figure = Figure((10, height))
    figure.subplots_adjust(0.07, (0.7 + legend_height) / height, 0.98, 1 - 0.3 / height, 0.28, 0.5)
    panels = figure.subplots(len(stages), max(1, len(columns)), squeeze=False)
    lines = {}
    for (stage, by_fold), stage_panels in zip(stages.items(), panels, strict=True):
        for column, axes in zip(columns, stage_panels, strict=False):
            for fold, epochs in by_fold.items():
                x, y = (np.array([row[key] for row in epochs], float) for key in ("epoch", column))
                style = _get_line_style(folds.index(fold))
                (lines[fold],) = axes.plot(x, y, marker=".", markersize=3, **style)
            suffix = f", stage {stage + 1}" if len(stages) > 1 else ""
            axes.set_title(_LEARNING_CURVES[column] + suffix, loc="left", size=10, y=1)
            axes.set_xlabel("Epoch")
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.grid()
    names = [f"Fold {fold}" for fold in lines]
    figure.legend(list(lines.values()), names, loc="lower center", ncols=8, frameon=False)
    keys = ("fold", "stage", "epoch", *_LEARNING_CURVES)
    return _render_chart(figure, [{key: row[key] for key in keys} for row in rows])


@rc_context(_STYLE)
def draw_forest_chart(
    items: Sequence[tuple[str, int, Mapping[str, Estimate]]], panels: Mapping[str, str]
) -> Chart:
    """Draw estimates with their intervals, one row per item and one panel per metric.

    Args:
        items: Each row's name, slide count and estimates. A missing estimate is left blank.
        panels: The title of each metric to draw. A panel of differences has a line at zero.
    """
    figure = Figure((10, 0.8 + 0.28 * len(items)), layout="constrained")
    positions = np.arange(len(items))
    axes_row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (metric, title) in zip(axes_row, panels.items(), strict=True):
        values, lower, upper = _convert_to_arrays([e.get(metric, Estimate()) for *_, e in items])
        if metric.endswith("difference"):
            axes.axvline(0, color=_TEXT_COLOUR, linewidth=0.8)
        axes.hlines(positions, lower, upper, color=_COLOURS[0])
        axes.plot(values, positions, "o", color=_COLOURS[0], markersize=5)
        axes.set_xlabel(title)
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.tick_params(axis="y", length=0)
        axes.grid()
    labels = [f"{_format_label(name)} (n = {count:,})" for name, count, _ in items]
    axes_row[0].set(yticks=positions, yticklabels=labels, ylim=(len(items) - 0.4, -0.6))
    rows: list[dict[str, object]] = []
    for name, count, estimates in items:
        rows.append({"name": name, "slides": count})
        for metric in panels:
            rows[-1] |= _flatten_estimate(metric, estimates.get(metric, Estimate()))
    return _render_chart(figure, rows)


@rc_context(_STYLE)
def draw_reader_chart(kappa: PanelKappa) -> Chart | None:
    """Draw the readers' and the model's mean kappas in rank order, or None if there is no rank."""
    if kappa.model_rank is None:
        return None
    readers = {name: mean for name, mean in kappa.reader_means.items() if mean is not None}
    ranked = sorted(readers, key=readers.__getitem__, reverse=True)
    items = [(name, Estimate(readers[name])) for name in ranked]
    model_index = kappa.model_rank - 1
    items.insert(model_index, ("Model", kappa.model_mean))
    figure = Figure((5, max(2.5, 0.8 + 0.2 * len(items))), layout="constrained")
    axes = figure.add_subplot(xlabel="Mean quadratic kappa with the readers")
    values, lower, upper = _convert_to_arrays([estimate for _, estimate in items])
    positions = np.arange(len(items))
    colours = [_COLOURS[5 if index == model_index else 0] for index in positions]
    axes.hlines(positions, lower, upper, color=_COLOURS[5])
    axes.scatter(values, positions, c=colours, zorder=3)
    labels = [_format_label(name) for name, _ in items]
    axes.set(yticks=positions, yticklabels=labels, ylim=(len(items) - 0.4, -0.6))
    axes.get_yticklabels()[model_index].set(color=_COLOURS[5], weight="bold")
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.grid()
    rows: list[dict[str, object]] = [
        {"rank": index + 1, "name": name, "is_model": index == model_index}
        | _flatten_estimate("mean_kappa", estimate)
        for index, (name, estimate) in enumerate(items)
    ]
    return _render_chart(figure, rows)


@rc_context(_STYLE)
def draw_pairwise_kappa_chart(kappa: PanelKappa) -> Chart:
    """Draw the kappa of each two readers, and of the model with each, as a matrix."""
    names = [*kappa.pairwise, "Model"]
    matrix = [[*kappa.pairwise[name].values(), kappa.model_kappas[name]] for name in names[:-1]]
    matrix.append([*kappa.model_kappas.values(), None])
    values = np.array(matrix, np.float64)
    size = max(5, 1 + 0.2 * len(names))
    figure = Figure((size, 0.9 * size), layout="constrained")
    axes = figure.add_subplot(aspect=1)
    minimum = np.floor(10 * np.nanmin(values, initial=0.9)) / 10
    mesh = _draw_matrix(axes, values, list(map(_format_label, names)), minimum)
    axes.tick_params(labelsize=9)
    axes.tick_params(axis="x", labelrotation=90)
    figure.colorbar(mesh, label="Quadratic kappa", shrink=0.7)
    rows: list[dict[str, object]] = [
        {"first": names[row], "second": names[column], "kappa": matrix[row][column]}
        for row, column in zip(*np.triu_indices(len(names), 1), strict=True)
    ]
    return _render_chart(figure, rows)


def _create_square_axes(x_label: str, y_label: str, left: float = 0.15) -> tuple[Figure, Axes]:
    """Use fixed margins, since a layout engine would draw the figure twice."""
    figure = Figure((4.4, 4.2))
    bounds = (left, 0.12, 0.98 - left, 0.86)
    return figure, figure.add_axes(bounds, xlabel=x_label, ylabel=y_label, aspect=1)


def _create_probability_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure, axes = _create_square_axes(x_label, y_label)
    axes.plot([0, 1], [0, 1], color="#aab2bd", linewidth=1)
    axes.grid()
    return figure, axes


def _draw_matrix(axes: Axes, values: Float64Array, labels: list[str], minimum: float = 0) -> Any:
    positions = np.arange(len(labels))
    colour_map = colormaps["Blues"].resampled(40)  # A colour bar of 50 or more is rasterised.
    mesh = axes.pcolormesh(positions, positions, values, cmap=colour_map, vmin=minimum, vmax=1)
    axes.set(xticks=positions, yticks=positions, xticklabels=labels, yticklabels=labels)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color=_GRID_COLOUR)
    return mesh


def _get_line_style(index: int) -> dict[str, Any]:
    colour, line_style = _COLOURS[index % len(_COLOURS)], _LINE_STYLES[index % len(_LINE_STYLES)]
    return {"color": colour, "linestyle": line_style}


def _format_label(text: str) -> str:
    """Shorten `text`, and replace the control characters that XML forbids."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[: _MAX_LABEL_LENGTH - 1]}\u2026"


def _convert_to_arrays(estimates: Sequence[Estimate]) -> Float64Array:
    """Return the rows (values, lower bounds, upper bounds), with NaN for what is undefined."""
    return np.array([(e.value, *(e.interval or (None, None))) for e in estimates], np.float64).T


def _flatten_estimate(name: str, estimate: Estimate) -> dict[str, object]:
    lower, upper = estimate.interval or (None, None)
    return {name: estimate.value, f"{name}_low": lower, f"{name}_high": upper}


def _render_chart(figure: Figure, rows: list[dict[str, object]]) -> Chart:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer supplies the font.
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(image.getvalue(), rows)

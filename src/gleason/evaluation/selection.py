"""Selecting the slides on which predictions can be scored without bias."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from gleason.cohort.labels import Label, LabelTable, match_slides
from gleason.errors import TableError
from gleason.evaluation.predictions import PredictionTable
from gleason.formatting import format_count, format_truncated_list
from gleason.ids import parse_slide_id
from gleason.results import SlideGrade


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The slides to score.

    Attributes:
        grades: Each table's predictions by the table's name, in the order and with the ids of
            `labels`.
        notes: Messages that name the slides that were left out, and other caveats.
        left_out: The number of slides left out for each reason.
    """

    labels: list[Label]
    grades: dict[str, list[SlideGrade]]
    notes: list[str]
    left_out: dict[str, int]


def select_slides(table: LabelTable, predictions: Mapping[str, PredictionTable]) -> Selection:
    """Select the labelled slides that every table predicts and that no model was fitted on.

    Args:
        table: The labels.
        predictions: One or more tables of predictions, by name.

    Raises:
        TableError: No slide is left to score.
    """
    grades = {name: _index_by_label_id(table, predictions[name]) for name in predictions}
    first, *others = grades.values()
    shared_ids = [slide for slide in first if all(slide in other for other in others)]
    match = match_slides(table, shared_ids, "prediction")
    labels: list[Label] = []
    trained: list[Label] = []
    for label in match.labels:
        is_trained = any(by_id[label.slide_id].used_in_training for by_id in grades.values())
        (trained if is_trained else labels).append(label)
    if not labels:
        raise TableError(
            f"{', '.join(predictions)}: every labelled slide ({len(trained):,}) trained or "
            "calibrated the model, so none is left to score. Evaluate the run's predictions.csv, "
            "which is out of fold, or grade other slides."
        )

    notes = [*table.notes, *match.notes, *_describe_leakage(labels, trained)]
    selected = {name: [by_id[x.slide_id] for x in labels] for name, by_id in grades.items()}
    for name, slide_grades in selected.items():
        prefix = f"{name}: " if others else ""
        notes += [prefix + note for note in _describe_predictions(slide_grades)]
        if all(grade.status != "ok" for grade in slide_grades):
            raise TableError(f"{name}: no labelled slide has a grade. {' '.join(notes)}")
    left_out = ({"used_in_training": len(trained)} if trained else {}) | match.left_out
    return Selection(labels=labels, grades=selected, notes=notes, left_out=left_out)


def _index_by_label_id(table: LabelTable, predictions: PredictionTable) -> dict[str, SlideGrade]:
    """Return the predictions under the labels' spelling of each id, which has no file suffix."""
    label_ids = {label.slide_id for label in table.labels} | table.excluded_ids
    written_ids = {grade.slide_id for grade in predictions.grades}
    grades = {}
    for grade in predictions.grades:
        if grade.slide_id in label_ids or (stem := parse_slide_id(grade.slide_id)) in written_ids:
            grades[grade.slide_id] = grade
        else:
            grades[stem] = replace(grade, slide_id=stem)
    return grades


def _describe_leakage(labels: Sequence[Label], trained: Sequence[Label]) -> Iterator[str]:
    if trained:
        yield (
            f"{format_count(len(trained), 'slide')} left out for having trained or calibrated the "
            f"model: {format_truncated_list([label.slide_id for label in trained])}."
        )
    patients = {label.patient for label in trained if label.patient}
    if related := [label.slide_id for label in labels if label.patient in patients]:
        yield (
            f"Data leakage: the model was trained on other slides of the patients of "
            f"{format_count(len(related), 'scored slide')}, so the metrics may be optimistic: "
            f"{format_truncated_list(related)}."
        )


def _describe_predictions(grades: Sequence[SlideGrade]) -> Iterator[str]:
    if ungraded := [grade.slide_id for grade in grades if grade.status != "ok"]:
        yield (
            f"{format_count(len(ungraded), 'slide')} without a grade: "
            f"{format_truncated_list(ungraded)}."
        )
    incomplete = [g.slide_id for g in grades if g.status == "ok" and not g.probabilities]
    if incomplete and any(grade.probabilities for grade in grades):
        yield (
            "AUC and calibration are undefined, as there are no probabilities for "
            f"{format_truncated_list(incomplete)}."
        )
    if count := sum(grade.out_of_distribution for grade in grades):
        yield (
            f"The metrics include {format_count(count, 'out-of-distribution slide')}, "
            "scored by the grade that the model suggested."
        )

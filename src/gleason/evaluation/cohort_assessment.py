"""Everything that `evaluate`, `train` and `compare` report about one model on one cohort."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from gleason.cohort.labels import Label
from gleason.cohort.splits.groups import group_slides
from gleason.cohort.tables.cells import parse_number
from gleason.evaluation.config import EvaluationConfig
from gleason.evaluation.metrics import Assessment, compute_metrics
from gleason.evaluation.operating_points import (
    DecisionRule,
    OperatingPoint,
    compute_operating_points,
)
from gleason.evaluation.readers import PanelAgreement, compute_panel_agreement
from gleason.evaluation.reliability import ReliabilityCurve, compute_reliability_curves
from gleason.evaluation.sample import (
    Decisions,
    EvaluationSample,
    LabelledGrade,
    pair_grades_with_labels,
)
from gleason.results import SlideGrade

MISSING_VALUE = "(missing)"


@dataclass(frozen=True, kw_only=True)
class CohortAssessment(Assessment):
    """The metrics of the whole cohort, with its breakdowns.

    Attributes:
        resampled_unit: What the intervals resample, as a plural noun such as "patients".
        centres: The metrics of each centre.
        subgroups: The metrics of each value of each `--subgroup` column.
        by_review: The metrics of the `flagged` and `not_flagged` slides, if there are flags.
        cases: The metrics of each case's highest grade, if some case has several slides.
        reliability: The calibration of the most probable `grade` and of `cancer`.
        readers: The agreement within and with a reader panel, if there is one.
        pairs: The graded slides with their labels.
        sample: The arrays of `pairs`.
    """

    resampled_unit: str
    centres: dict[str, Assessment]
    subgroups: dict[str, dict[str, Assessment]]
    by_review: dict[str, Assessment]
    cases: Assessment | None
    operating_points: list[OperatingPoint]
    reliability: dict[str, ReliabilityCurve]
    readers: PanelAgreement | None
    pairs: list[LabelledGrade] = field(repr=False)
    sample: EvaluationSample = field(repr=False, compare=False)

    @property
    def calibration_errors(self) -> dict[str, float]:
        return {name: curve.calibration_error for name, curve in self.reliability.items()}

    def to_json(self) -> dict[str, Any]:
        """Return the content of metrics.json, without the keys that a verb adds."""

        def serialise_each(assessments: Mapping[str, Assessment]) -> dict[str, object]:
            return {name: assessment.to_json() for name, assessment in assessments.items()}

        return super().to_json() | {
            "resampled_unit": self.resampled_unit,
            "calibration_error": self.calibration_errors.get("grade"),
            "cancer_calibration_error": self.calibration_errors.get("cancer"),
            "operating_points": [point.to_json() for point in self.operating_points],
            "by_review": serialise_each(self.by_review),
            "cases": self.cases and self.cases.to_json(),
            "centres": serialise_each(self.centres),
            "subgroups": {name: serialise_each(values) for name, values in self.subgroups.items()},
            "readers": self.readers and self.readers.to_json(),
        }


def assess_cohort(
    labels: Sequence[Label],
    grades: Sequence[SlideGrade],
    config: EvaluationConfig,
    *,
    groups: Mapping[str, str] | None = None,
    thresholded: Decisions | None = None,
) -> CohortAssessment:
    """Score `grades` against `labels`, overall and in every breakdown that the labels allow.

    Args:
        labels: The reference grades. A slide that `grades` lacks counts as not graded.
        grades: The predictions.
        config: The seed and the thresholds.
        groups: Each slide's resampling unit. Default: the labels' patients and groups.
        thresholded: The decisions from which the threshold accuracies are computed.
    """
    units, seed = group_slides(labels) if groups is None else groups, config.seed
    labels_by_id = {label.slide_id: label for label in labels}
    grades_by_id = {grade.slide_id: grade for grade in grades}

    @cache  # A subgroup is often a centre, or the whole cohort.
    def assess_slides(slide_ids: tuple[str, ...]) -> Assessment:
        return compute_metrics(
            [labels_by_id[slide] for slide in slide_ids],
            [grades_by_id[slide] for slide in slide_ids if slide in grades_by_id],
            groups=units,
            thresholded=thresholded,
            seed=seed,
        )

    def assess_each(values: Iterable[tuple[str, str | None]]) -> dict[str, Assessment]:
        slides = defaultdict(list)
        for slide, value in values:
            slides[value or MISSING_VALUE].append(slide)
        return {v: assess_slides(tuple(slides[v])) for v in sorted(slides, key=_get_sort_key)}

    overall = assess_slides(tuple(labels_by_id))
    pairs = pair_grades_with_labels(labels, grades)
    sample = EvaluationSample.from_pairs(pairs, units, thresholded)
    flags = [(x.slide_id, "flagged" if grade.review else "not_flagged") for x, grade in pairs]
    columns = dict.fromkeys(column for label in labels for column, _ in label.subgroups)
    points = compute_operating_points(sample, config.thresholds, seed)
    return CohortAssessment(
        **vars(overall),
        resampled_unit=describe_unit([label for label, _ in pairs], units, config.group_column),
        centres=assess_each((label.slide_id, label.centre) for label in labels if label.centre),
        subgroups={
            column: assess_each((x.slide_id, dict(x.subgroups).get(column)) for x in labels)
            for column in columns
        },
        by_review={} if sample.review_flags is None else assess_each(flags),
        cases=assess_cases(labels, pairs, units, seed),
        operating_points=[_reuse_overall_estimates(point, overall) for point in points],
        reliability=compute_reliability_curves(sample, seed),
        readers=compute_panel_agreement(pairs, sample, seed),
        pairs=pairs,
        sample=sample,
    )


def assess_cases(
    labels: Sequence[Label], pairs: Sequence[LabelledGrade], groups: Mapping[str, str], seed: int
) -> Assessment | None:
    """Score each case's highest predicted grade against its highest label.

    A case is the value of the case column, or else the patient. One with an ungraded slide is
    `incomplete` and is in no metric. It is named after its first slide, so that no patient id is
    output.

    Returns:
        The metrics, or None if no case has more than one slide.
    """
    cases: dict[Hashable, list[Label]] = defaultdict(list)
    for label in labels:
        has_case = label.patient or label.case
        cases[(label.patient, label.case) if has_case else label.slide_id].append(label)
    if len(cases) == len(labels):
        return None
    predicted = {label.slide_id: grade.isup_grade or 0 for label, grade in pairs}
    case_labels, case_grades = [], []
    for members in cases.values():
        slide_ids = sorted(label.slide_id for label in members)
        case_labels.append(Label(slide_ids[0], max(label.grade for label in members)))
        if all(slide in predicted for slide in slide_ids):
            highest = max(predicted[slide] for slide in slide_ids)
            case_grades.append(SlideGrade(slide_ids[0], "ok", isup_grade=highest))
    assessment = compute_metrics(case_labels, case_grades, groups=groups, seed=seed)
    return replace(assessment, ungraded=dict.fromkeys(assessment.ungraded, "incomplete"))


def describe_unit(
    labels: Sequence[Label], groups: Mapping[str, str], group_column: str | None
) -> str:
    """Return a plural noun for the units into which `groups` divides `labels`."""
    unit_count = len({groups.get(label.slide_id, (label.slide_id,)) for label in labels})

    def explains_units(get_value: Callable[[Label], str | None]) -> bool:
        values = [get_value(label) for label in labels]
        return all(values) and len(set(values)) == unit_count

    if group_column and explains_units(lambda label: label.group):
        return f"values of {group_column!r}"
    if explains_units(lambda label: label.patient):
        # Without a patient column, the case column fills both fields.
        return "cases" if all(label.patient == label.case for label in labels) else "patients"
    if unit_count == len(labels):
        return "slides"
    if group_column:
        return f"groups of slides linked by {group_column!r}, patient or duplication"
    return "groups of slides linked by patient, group or duplication"


def _reuse_overall_estimates(point: OperatingPoint, overall: Assessment) -> OperatingPoint:
    """Report one interval, not two from different draws, for a metric that has two keys."""
    if point.rule is not DecisionRule.GRADE:
        return point
    names = ("sensitivity", "specificity")
    shared = {name: overall.metrics[f"{point.finding}_{name}"] for name in names}
    return replace(point, metrics=point.metrics | shared)


def _get_sort_key(value: str) -> tuple[bool, bool, float, str]:
    number = parse_number(value)
    return value == MISSING_VALUE, number is None, number or 0, value

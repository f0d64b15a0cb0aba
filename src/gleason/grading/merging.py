"""The rules by which a batch joins the results that a directory already holds."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gleason.cohort.labels import SlideMetadata
from gleason.errors import OutputError
from gleason.formatting import format_count, format_truncated_list
from gleason.grades import Specimen
from gleason.grading.corrections import UNKNOWN_DIGEST
from gleason.grading.publishing import RecordUpdate
from gleason.grading.record import ResultsRecord, SlideInput
from gleason.reports.exports.viewer_data import format_model_name
from gleason.reports.pages.index import sort_by_urgency
from gleason.results import ModelCard, SlideGrade

logger = logging.getLogger(__name__)

# Results without a digest are of the same tissue if they agree within this tolerance.
_SAME_TISSUE_TOLERANCE = 0.01


@dataclass(frozen=True)
class GradingOutcome:
    """One input's result. `input` is None if the input could not be read or used."""

    grade: SlideGrade
    input: SlideInput | None


def select_model(
    previous: ResultsRecord,
    card: ModelCard,
    checksum: str,
    *,
    specimen: Specimen | None,
    overwrite: bool,
    directory: Path,
) -> ResultsRecord:
    """Return the record to which this model's results can be added.

    Args:
        previous: The record of `directory`.
        card: The model's description, with its own specimen type.
        checksum: The checksum of the model's file.
        specimen: The value of `--specimen`. None keeps the directory's.
        overwrite: Whether to discard the results of another model or specimen type.
        directory: The results directory, for messages.

    Raises:
        OutputError: Results would be discarded, and `overwrite` is False.
    """
    name = format_model_name(card)
    is_same_model = previous.model_name == name and previous.model_checksum in (None, checksum)
    remembered = previous.specimen if is_same_model or previous.is_specimen_explicit else None
    resolved = specimen or remembered or card.specimen
    is_compatible = is_same_model and previous.specimen in (None, resolved)
    result_count = sum(grade.status != "failed" for grade in previous.grades)
    if result_count and not is_compatible and not overwrite:
        difference = (
            f"--specimen {previous.specimen}, not {resolved}"
            if is_same_model
            else f"another model ({previous.model_name or 'unknown'}; --model is {name})"
        )
        raise OutputError(
            f"{directory}: holds {format_count(result_count, 'result')} from {difference}. "
            "Choose another --out, or pass --overwrite to discard them; corrections are kept."
        )
    return replace(
        previous,
        grades=previous.grades if is_compatible else [],
        runs=previous.runs if is_compatible else [],
        model_name=name,
        model_checksum=checksum,
        card=replace(card, specimen=resolved),
        specimen=resolved,
        is_specimen_explicit=bool(
            specimen or previous.is_specimen_explicit or resolved != card.specimen
        ),
    )


def get_remembered_mpp(record: ResultsRecord, slide_id: str, content: str) -> float | None:
    """Return the scale that an earlier run gave for this slide. A rescan does not inherit it."""
    previous = record.inputs.get(slide_id)
    if previous and previous.content == content:
        return record.mpp_of.get(slide_id) or previous.mpp
    # An earlier input without a cache key failed, for example as a partial copy of this file.
    return None if previous and previous.cache_key else record.mpp_of.get(slide_id)


def should_keep_previous(
    record: ResultsRecord, previous: SlideGrade | None, outcome: GradingOutcome
) -> bool:
    """Return whether a failure leaves the slide's previous result in place.

    It does unless the slide's content, scale or region is known to have changed. Otherwise the
    fault lies with this run: a crash, an unreadable file, or features that do not fit the model.
    """
    if outcome.grade.status != "failed" or previous is None or previous.status == "failed":
        return False
    old, new = record.inputs.get(previous.slide_id), outcome.input
    return not old or not new or replace(old, cache_key="") == replace(new, cache_key="")


def merge_outcomes(
    previous: ResultsRecord,
    base: ResultsRecord,
    outcomes: Iterable[GradingOutcome],
    metadata: Mapping[str, SlideMetadata],
) -> RecordUpdate:
    """Add a batch to the record.

    Args:
        previous: The record before this run.
        base: The result of `select_model`.
        outcomes: The results to add or replace.
        metadata: The rows of this run's `--table`. An empty cell keeps the remembered value.
    """
    grades, previous_grades = base.index_grades(), previous.index_grades()
    inputs, mpp_of = dict(base.inputs), dict(base.mpp_of)
    regraded_ids, previous_digests = [], {}
    for outcome in outcomes:
        grade, slide_id, new = outcome.grade, outcome.grade.slide_id, outcome.input
        if grade.status != "failed" or grade != grades.get(slide_id):
            regraded_ids.append(slide_id)
        grades[slide_id] = grade
        if new is None:
            continue
        if (old := inputs.get(slide_id)) and old.content != new.content:
            previous_digests[slide_id] = old.content
        elif not old and slide_id in previous_grades:
            is_same_model = previous.model_name == base.model_name
            if not _is_same_tissue(previous_grades[slide_id], grade, is_same_model):
                previous_digests[slide_id] = UNKNOWN_DIGEST
        if grade.status != "failed":
            mpp_of.pop(slide_id, None)  # From now on the scale is tied to the content.
        # A failure may be due to the scale, so that scale is not remembered.
        inputs[slide_id] = new if grade.status != "failed" else SlideInput(content=new.content)
    mpp_of |= {slide_id: row.mpp for slide_id, row in metadata.items() if row.mpp}
    case_of = base.case_of | {slide_id: row.case for slide_id, row in metadata.items() if row.case}
    ordered = sort_by_urgency(grade for _, grade in sorted(grades.items()))
    record = replace(base, grades=ordered, inputs=inputs, mpp_of=mpp_of, case_of=case_of)
    removed_ids = sorted(previous_grades.keys() - grades.keys())
    _log_changes(previous, record, removed_ids)
    return RecordUpdate(
        record=record,
        regraded_ids=regraded_ids,
        removed_ids=removed_ids,
        previous_digests=previous_digests,
    )


def _is_same_tissue(old: SlideGrade, new: SlideGrade, is_same_model: bool) -> bool:
    """Release 0.2.0 stored no digest for a feature file, so the results are compared instead."""
    if old.quality and new.quality:
        areas = old.quality.tissue_mm2, new.quality.tissue_mm2
        if not math.isclose(*areas, rel_tol=_SAME_TISSUE_TOLERANCE):
            return False
    differences = (abs(a - b) for a, b in zip(old.probabilities, new.probabilities, strict=False))
    return not is_same_model or max(differences, default=0) <= _SAME_TISSUE_TOLERANCE


def _log_changes(previous: ResultsRecord, record: ResultsRecord, removed_ids: list[str]) -> None:
    graded_ids = [grade.slide_id for grade in record.grades if grade.status == "ok"]
    slide_ids_by_message = {
        "Discarded the earlier results of": removed_ids,
        "The table changes the case of": [
            slide_id
            for slide_id, case_id in previous.case_of.items()
            if record.case_of[slide_id] != case_id
        ],
        "No table has given a case for": [
            slide_id for slide_id in graded_ids if record.case_of and slide_id not in record.case_of
        ],
        "Grade again to apply the table's new mpp to": [
            slide_id
            for slide_id in graded_ids
            if (mpp := record.mpp_of.get(slide_id)) != previous.mpp_of.get(slide_id)
            and mpp
            and slide_id in previous.inputs
            and mpp != record.inputs[slide_id].mpp
        ],
    }
    for message, slide_ids in slide_ids_by_message.items():
        if slide_ids:
            count = format_count(len(slide_ids), "slide")
            logger.warning("%s %s: %s.", message, count, format_truncated_list(slide_ids))

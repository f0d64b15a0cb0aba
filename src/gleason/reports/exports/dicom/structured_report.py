"""A slide's result as a DICOM Structured Report (SR) of template TID 1500."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from gleason.grades import format_grade
from gleason.reports.exports.dicom import codes
from gleason.reports.exports.dicom.instance import (
    MAX_LONG_STRING_BYTES,
    PRODUCT_NAME,
    RESEARCH_NOTICE,
    build_common_arguments,
    derive_uid,
    sanitise_text,
    truncate_text,
)
from gleason.reports.pages import wording
from gleason.results import Measurements, ReaderGrade, SlideGrade
from gleason.version import __version__

MODEL_GROUP = "Model result"
READER_GROUP = "Reader result"

_SERIES_NUMBER = 9002
_NOT_ASSESSED_NOTICE = (
    "The model does not assess cribriform or intraductal growth, perineural invasion, "
    "treatment effect, margins or extraprostatic extension."
)
_PERSON_NAME_DELIMITER_PATTERN = re.compile(r"[\\^=]")


@dataclass(frozen=True, kw_only=True)
class SlideResult:
    """What a structured report states.

    Attributes:
        grade: The model's result.
        reading: The readers' grade, or None if the slide has not been read.
        model_name: The method and digest of the model.
        caveats: The model's limitations, as sentences.
        coverage: The probability with which the grade set contains the true grade.
        identity: A digest of the slide's id and content, from which the UIDs are derived.
    """

    grade: SlideGrade
    reading: ReaderGrade | None
    model_name: str
    caveats: Sequence[str]
    coverage: float
    identity: str


def build_structured_report(
    result: SlideResult,
    images: Sequence[Dataset],
    segmentations: Sequence[Dataset],
    predecessor: Dataset | None = None,
) -> Dataset:
    """Build an unverified, preliminary Comprehensive 3D SR.

    Args:
        result: The results of the model and the readers, each of which becomes a group.
        images: The headers of the source images. The first gives the patient and the study.
        segmentations: The SEG instances. Each segment becomes a group that refers to it.
        predecessor: The report that this one replaces.

    Returns:
        The SR instance, whose UID depends only on its content and on `predecessor`.
    """
    evidence = [*images, *segmentations]
    content_uid = derive_uid(
        asdict(result), [item.SOPInstanceUID for item in evidence], __version__
    )
    groups = [_build_model_group(result, images, content_uid)]
    if result.reading:
        groups.append(_build_reader_group(result.reading, images, content_uid))
    regions = [group for item in segmentations for group in _build_segment_groups(item)]
    device = sr.DeviceObserverIdentifyingAttributes(
        uid=derive_uid(result.model_name), name=PRODUCT_NAME, model_name=result.model_name or None
    )
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(
                sr.CodedConcept.from_code(codes.DEVICE), device
            )
        ),
        procedure_reported=codes.HISTOPATHOLOGY,
        imaging_measurements=[*groups, *regions],
    )
    return sr.Comprehensive3DSR(
        evidence=evidence,
        content=content[0],
        series_instance_uid=derive_uid(result.identity, "reports"),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=derive_uid(content_uid, predecessor and predecessor.SOPInstanceUID),
        instance_number=predecessor.InstanceNumber + 1 if predecessor else 1,
        is_complete=True,
        previous_versions=[predecessor] if predecessor else None,
        **build_common_arguments("Prostate grading"),
    )


def _build_model_group(
    result: SlideResult, images: Sequence[Dataset], content_uid: str
) -> sr.MeasurementsAndQualitativeEvaluations:
    grade = result.grade
    score = codes.SCORES.get(grade.gleason_score or "") if grade.verdict == "cancer" else None
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(derive_uid(content_uid, "model"), MODEL_GROUP),
        finding_type=codes.FINDINGS[grade.verdict],
        finding_sites=[sr.FindingSite(codes.PROSTATE)],
        algorithm_id=sr.AlgorithmIdentification(f"{PRODUCT_NAME} {result.model_name}", __version__),
        measurements=_build_measurements(_list_quantities(grade)),
        qualitative_evaluations=[sr.QualitativeEvaluation(codes.GLEASON_SCORE, score)]
        if score
        else None,
        source_images=[sr.SourceImageForMeasurementGroup.from_source_image(i) for i in images],
    )
    for name, text in _list_statements(result):
        _append_text(group, name, text)
    return group


def _build_reader_group(
    reading: ReaderGrade, images: Sequence[Dataset], content_uid: str
) -> sr.MeasurementsAndQualitativeEvaluations:
    grade = reading.isup_grade
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(derive_uid(content_uid, "reader"), READER_GROUP),
        finding_type=codes.FINDINGS["cancer" if grade else "benign"],
        finding_sites=[sr.FindingSite(codes.PROSTATE)],
        measurements=_build_measurements([(codes.GRADE_GROUP, grade or None, codes.GRADE_RANGE)]),
        source_images=[sr.SourceImageForMeasurementGroup.from_source_image(i) for i in images],
    )
    _append_text(group, codes.RESULT, f"Reader: {format_grade(grade)}")
    # An observer context within the group overrides the device that the document names.
    for name in reading.readers or ("Unnamed reader",):
        family_name = _PERSON_NAME_DELIMITER_PATTERN.sub(" ", sanitise_text(name))
        person = sr.PersonObserverIdentifyingAttributes(
            f"{truncate_text(family_name, MAX_LONG_STRING_BYTES - 1)}^"
        )
        observer = sr.ObserverContext(sr.CodedConcept.from_code(codes.PERSON), person)
        group[0].ContentSequence.extend(observer)
    return group


def _build_segment_groups(
    segmentation: Dataset,
) -> Iterator[sr.VolumetricROIMeasurementsAndQualitativeEvaluations]:
    source_images = [
        sr.SourceImageForSegmentation(item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID)
        for item in segmentation.SourceImageSequence
    ]
    for segment in segmentation.SegmentSequence:
        yield sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
            referenced_segment=sr.ReferencedSegment(
                sop_class_uid=segmentation.SOPClassUID,
                sop_instance_uid=segmentation.SOPInstanceUID,
                segment_number=segment.SegmentNumber,
                source_images=source_images,
            ),
            finding_type=segment.SegmentedPropertyTypeCodeSequence[0],
        )


def _list_quantities(grade: SlideGrade) -> Iterator[tuple[Code, float | None, Code]]:
    """Yield each name, value and unit. An uncertain slide has no grade and no tumour values."""
    values = grade.measurements or Measurements()
    if grade.verdict == "cancer":
        yield codes.GRADE_GROUP, grade.isup_grade, codes.GRADE_RANGE
        yield codes.TUMOUR_LENGTH, values.tumour_mm, codes.MILLIMETRE
        yield codes.TUMOUR_PERCENT, values.tumour_percent, codes.PERCENT
        if grade.isup_grade in (2, 3):
            yield codes.PATTERN4_PERCENT, values.pattern4_percent, codes.PERCENT
        areas = values.pattern3_mm2, values.pattern4_mm2, values.pattern5_mm2
        for name, area in zip(codes.PATTERN_AREAS.values(), areas, strict=True):
            yield name, area, codes.SQUARE_MILLIMETRE
    if grade.verdict in ("benign", "cancer") and grade.cancer_risk is not None:
        yield codes.CANCER_PROBABILITY, 100 * grade.cancer_risk, codes.PERCENT
    yield codes.TISSUE_LENGTH, values.tissue_mm, codes.MILLIMETRE
    if grade.quality:
        yield codes.TISSUE_AREA, grade.quality.tissue_mm2, codes.SQUARE_MILLIMETRE


def _list_statements(result: SlideResult) -> Iterator[tuple[Code, str]]:
    grade = result.grade
    yield codes.SLIDE_ID, grade.slide_id
    yield codes.RESULT, f"Model: {wording.format_headline(grade)}"
    yield codes.TRIAGE, grade.triage.value
    if grade.grade_set:
        coverage = "" if grade.out_of_distribution else f" ({result.coverage:.0%} coverage)"
        yield codes.GRADE_SET, wording.format_grade_set(grade) + coverage
    if grade.verdict == "not_graded":
        yield codes.REVIEW_REASON, f"not graded: {grade.message}"
    for reason in grade.review_reasons:
        yield codes.REVIEW_REASON, reason
    if grade.verdict in ("uncertain", "not_graded"):
        yield codes.COMMENT, "This is not a benign result. The tissue may hold cancer."
    if grade.verdict != "not_graded":
        notes = wording.get_notes(grade, result.caveats)
        for note in [*notes, *(grade.quality.notes if grade.quality else [])]:
            yield codes.COMMENT, wording.format_sentence(note)
    for comment in (*result.caveats, _NOT_ASSESSED_NOTICE, RESEARCH_NOTICE):
        yield codes.COMMENT, comment


def _build_measurements(
    quantities: Iterable[tuple[Code, float | None, Code]],
) -> list[sr.Measurement]:
    return [
        sr.Measurement(name, round(value, 3), unit)
        for name, value, unit in quantities
        if value is not None
    ]


def _append_text(group: sr.MeasurementsAndQualitativeEvaluations, name: Code, text: str) -> None:
    group[0].ContentSequence.append(sr.TextContentItem(name, sanitise_text(text), "CONTAINS"))

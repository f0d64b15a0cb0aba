"""The JSON that the viewer's page receives. A result that is not revealed is left out here."""

from dataclasses import replace

from gleason.formatting import format_count, format_number
from gleason.grading.readings import get_undo_stack, select_entries
from gleason.pathology.cases import CaseGrade
from gleason.reports.pages import wording
from gleason.reports.pages.rendering import render_template
from gleason.results import ReaderGrade, SlideGrade
from gleason.viewer.deep_zoom import TILE_SIZE, DeepZoomSource
from gleason.viewer.session import Agreement, Session

Payload = dict[str, object]


def describe_slide(session: Session, grade: SlideGrade) -> Payload:
    """Return the slide's row of the worklist."""
    slide_id, record = grade.slide_id, session.worklist.record
    reading = session.get_reading(slide_id)
    row: Payload = {
        "name": session.worklist.names[slide_id],
        "id": slide_id,
        "case": record.case_of.get(slide_id, ""),
        "digest": record.get_content_digest(slide_id),
        "reading": None if reading is None else str(reading),
    }
    if not session.is_revealed(slide_id):
        return row | {"verdict": "hidden"}
    return row | {
        "grade": grade.isup_grade,
        "verdict": grade.verdict,
        "headline": wording.format_headline(grade),
        "badge": wording.get_badge_class(grade),
        "triage": grade.triage.value,
        "review": grade.review,
    }


def describe_case(session: Session, case: CaseGrade) -> Payload:
    """Return the case's heading in the worklist, with the result of the reader's own grades."""
    slide_ids = [slide.slide_id for slide in case.slides]
    readings = {
        slide_id: ReaderGrade(reading)
        for slide_id in slide_ids
        if (reading := session.get_reading(slide_id)) is not None
    }
    case = replace(case, readings=readings)
    heading: Payload = {
        "id": case.case_id,
        "slideCount": case.total_slides,
        "readCount": case.read_slides,
        "missing": [slide_id for slide_id in slide_ids if slide_id not in session.worklist.names],
        "reading": wording.format_case_reading(case),
        "readingBadge": wording.get_grade_class(case.reader_isup_grade),
    }
    if not session.is_case_revealed(case):
        return heading
    return heading | {
        "headline": wording.format_case_headline(case),
        "badge": wording.get_badge_class(case),
        "isIncomplete": bool(case.not_graded),
    }


def describe_summary(session: Session) -> Payload:
    """Return the cases, and what applies to the whole directory."""
    worklist = session.worklist
    shows_shift = session.is_fully_revealed and worklist.record.is_shifted
    return {
        "cases": [describe_case(session, case) for case in worklist.cases.values()],
        "agreement": _format_agreement(session.agreement),
        "problem": session.problem,
        "warning": wording.BATCH_SHIFT_WARNING if shows_shift else "",
    }


def describe_readings(session: Session, slide_id: str) -> Payload:
    """Return the slide's reference grade, its other readers and its history, as escaped HTML."""
    history = session.read_slide_history(slide_id)
    panel = session.panels.get(slide_id, {}) if session.is_revealed(slide_id) else {}
    html = render_template(
        "viewer_readings.html",
        reference=session.get_reference(slide_id),
        others={name: grade for name, grade in panel.items() if name != session.config.reader},
        history=history,
    )
    own_history = select_entries(history, session.get_reading_key(slide_id))
    return {"html": html, "canUndo": bool(get_undo_stack(own_history))}


def describe_image(deep_zoom: DeepZoomSource) -> Payload:
    """Return the geometry of the slide's tile pyramid."""
    slide = deep_zoom.slide
    return {
        "width": slide.size[0],
        "height": slide.size[1],
        "mpp": slide.mpp,
        "tileSize": TILE_SIZE,
        "maxLevel": deep_zoom.max_level,
        "tissue": deep_zoom.tissue_bounds,
    }


def _format_agreement(agreement: Agreement | None) -> str:
    if not agreement or not agreement.slide_count:
        return ""
    reader_kappa, model_kappa = (
        "undefined" if kappa is None else format_number(kappa, ".2f")
        for kappa in (agreement.reader_kappa, agreement.model_kappa)
    )
    return (
        f"Same as the reference on {agreement.exact_count} of "
        f"{format_count(agreement.slide_count, 'slide')}. "
        f"Quadratic kappa: yours {reader_kappa}, the model's {model_kappa}."
    )

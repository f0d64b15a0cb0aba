"""The text that the reports and the viewer share."""

from collections.abc import Collection

from gleason.formatting import format_alternatives, format_count, format_quantity
from gleason.grades import GRADES, format_grade
from gleason.pathology.cases import CaseGrade
from gleason.results import Measurements, ModelCard, SlideGrade

BATCH_SHIFT_WARNING = (
    "At least half of the graded slides are unlike the training slides, so this laboratory's"
    " slides as a whole have shifted, and every verdict is uncertain. Fit the model to them with"
    " `gleason adapt`, and grade them again."
)


def format_headline(grade: SlideGrade) -> str:
    """Return the heading of a slide's result, which is "Uncertain" out of distribution."""
    if grade.isup_grade is None:
        return "Not graded: no tissue" if grade.status == "no_tissue" else "Not graded"
    return "Uncertain" if grade.out_of_distribution else format_grade(grade.isup_grade)


def format_case_headline(case: CaseGrade) -> str:
    """Return the heading of the model's result for `case`."""
    if case.out_of_distribution:
        return "Uncertain"
    return "Incomplete" if case.isup_grade is None else format_grade(case.isup_grade)


def format_case_reading(case: CaseGrade) -> str:
    """Return the readers' result for `case`, or "" if no slide has been read."""
    if not case.readings:
        return ""
    if case.reader_isup_grade is None:
        return "Incomplete"
    name = format_grade(case.reader_isup_grade)
    return name if case.read_slides == case.total_slides else f"{name} so far"


def format_case_review(case: CaseGrade) -> str:
    """Summarise the slides of `case` that are flagged and not yet read; "" if there are none."""
    flagged = [s for s in case.slides if s.review and s.slide_id not in case.readings]
    is_shifted = any(slide.is_shifted for slide in flagged)
    cause = "uncertain" if is_shifted else "unlike the training slides"
    counts = {
        "not graded": sum(slide.verdict == "not_graded" for slide in flagged),
        cause: sum(slide.out_of_distribution for slide in flagged),
    }
    details = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    total = format_count(len(flagged), "slide") if flagged else ""
    return f"{total} ({details})" if details else total


def format_suggestion(result: SlideGrade | CaseGrade) -> str:
    """Return the model's suggestion for an out-of-distribution `result`."""
    if not result.isup_grade:
        return "no cancer found"
    name = format_grade(result.isup_grade).lower()
    return f"{name} ({result.gleason_score})" if result.gleason_score else name


def get_badge_class(result: SlideGrade | CaseGrade) -> str:
    """Return the CSS class that colours the model's `result`."""
    return "grade-uncertain" if result.out_of_distribution else get_grade_class(result.isup_grade)


def get_grade_class(isup_grade: int | None) -> str:
    """Return the CSS class that colours `isup_grade`."""
    return f"grade-{'none' if isup_grade is None else isup_grade}"


def format_grade_set(grade: SlideGrade) -> str:
    """Return the grade set as alternatives: "benign, 1 or 2"."""
    if len(grade.grade_set) == len(GRADES):
        return "all grades"
    return format_alternatives([str(member or "benign") for member in grade.grade_set])


def format_sentence(clause: str) -> str:
    """Capitalise `clause` and end it with a full stop."""
    return f"{clause[:1].upper()}{clause[1:].removesuffix('.')}."


def get_model_caveats(card: ModelCard) -> list[str]:
    """Return the caveats of the model `card` as sentences."""
    return [format_sentence(caveat) for caveat in card.get_caveats()]


def get_review_reasons(grade: SlideGrade, caveats: Collection[str]) -> list[str]:
    """Return the review reasons of `grade`, without repeating the `caveats` shown above them."""
    if not caveats:
        return list(grade.review_reasons)
    reasons = [r for r in grade.review_reasons if format_sentence(r) not in caveats]
    return reasons or (["see the model's limitations above"] if grade.review_reasons else [])


def get_notes(grade: SlideGrade, caveats: Collection[str]) -> list[str]:
    """Return the clauses of the message that are not caveats, review reasons or quality notes."""
    shown = {*grade.review_reasons, *(grade.quality.notes if grade.quality else [])}
    message = grade.message
    for text in sorted([*shown, *caveats], key=len, reverse=True):
        message = message.replace(text, "")
    clauses = (clause.strip() for clause in message.split(";"))
    return [clause for clause in clauses if clause and format_sentence(clause) not in caveats]


def format_measurements(grade: SlideGrade) -> dict[str, str]:
    """Return the measurements of `grade` that are defined, by their names.

    The percentage of pattern 4 is given for grade groups 2 and 3 only. The tumour of an
    out-of-distribution slide is not given.
    """
    measurements = grade.measurements or Measurements()
    tumour = Measurements() if grade.out_of_distribution else measurements
    quantities = {
        "Tissue length": (measurements.tissue_mm, " mm"),
        "Tumour length": (tumour.tumour_mm, " mm"),
        "Tissue involved": (tumour.tumour_percent, "%"),
        "Pattern 4": (tumour.pattern4_percent if grade.isup_grade in (2, 3) else None, "%"),
        "Tissue area": (grade.quality.tissue_mm2 if grade.quality else None, " mm²"),
    }
    return {
        name: format_quantity(value, unit)
        for name, (value, unit) in quantities.items()
        if value is not None
    }

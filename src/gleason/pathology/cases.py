"""Aggregation of slide results into case results.

A case is benign only if every one of its slides is graded, in distribution and benign.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from gleason.grades import BENIGN, MINOR_FRACTION, PATTERNS, GleasonScore, Specimen, compute_score
from gleason.results import Measurements, ReaderGrade, SlideGrade

CaseStatus = Literal["ok", "incomplete", "uncertain"]

CASE_COLUMNS = (
    *("case_id", "status", "isup_grade", "gleason_score", "basis", "highest_slide"),
    *("positive_slides", "total_slides", "max_tumour_percent", "max_tumour_mm"),
    *("pattern4_percent", "minor_pattern5", "not_graded", "review", "review_reason"),
    *("uncertain_slides", "reader_isup_grade", "read_slides", "message"),
)

_MISSING_SLIDE_MESSAGE = "The case lists this slide, but it has not been given to `gleason grade`."


@dataclass(frozen=True)
class CaseGrade:
    """A row of cases.csv.

    `isup_grade` is the model's. Unless the status is `ok`, it is None where no cancer was found;
    with an out-of-distribution slide, it is only a suggestion. `readings` holds the readers'
    grades of this case's slides, by slide id.
    """

    case_id: str
    slides: tuple[SlideGrade, ...]
    isup_grade: int | None
    gleason_score: str | None = None
    basis: Literal["highest slide", "pooled areas"] = "highest slide"
    highest_slide: str | None = None
    pattern4_percent: float | None = None
    minor_pattern5: bool = False
    readings: Mapping[str, ReaderGrade] = field(default_factory=dict)

    @property
    def not_graded(self) -> list[str]:
        """The ids of the slides that have no grade."""
        return [slide.slide_id for slide in self.slides if slide.status != "ok"]

    @property
    def uncertain_slides(self) -> list[str]:
        """The ids of the out-of-distribution slides."""
        return [slide.slide_id for slide in self.slides if slide.out_of_distribution]

    @property
    def out_of_distribution(self) -> bool:
        """Whether any slide is out of distribution."""
        return any(slide.out_of_distribution for slide in self.slides)

    @property
    def status(self) -> CaseStatus:
        """`incomplete` with an ungraded slide, else `uncertain` with an out-of-distribution one."""
        return "incomplete" if self.not_graded else "uncertain" if self.uncertain_slides else "ok"

    @property
    def positive_slides(self) -> int:
        """The number of in-distribution slides that are graded as cancer."""
        return sum(slide.verdict == "cancer" for slide in self.slides)

    @property
    def max_tumour_percent(self) -> float | None:
        """The greatest involvement of a slide with cancer."""
        return _get_maximum(
            _get_measurements(slide).tumour_percent for slide in self.slides if slide.isup_grade
        )

    @property
    def max_tumour_mm(self) -> float | None:
        """The greatest tumour length of a slide with cancer."""
        return _get_maximum(
            _get_measurements(slide).tumour_mm for slide in self.slides if slide.isup_grade
        )

    @property
    def total_slides(self) -> int:
        """The number of slides, graded or not."""
        return len(self.slides)

    @property
    def review(self) -> bool:
        """Whether any slide is flagged for review."""
        return any(slide.review for slide in self.slides)

    @property
    def review_reasons(self) -> dict[str, list[str]]:
        """Every review reason of the slides, with the ids of the slides that have it."""
        return _group_slide_ids(
            (reason, slide.slide_id)
            for slide in self.slides
            for reason in (slide.review_reasons if slide.status == "ok" else ["not graded"])
        )

    @property
    def messages(self) -> dict[str, list[str]]:
        """The slides' notes that are not review reasons, with the ids of their slides."""
        return _group_slide_ids(
            (note, slide.slide_id)
            for slide in self.slides
            for note in (slide.message.split("; ") if slide.status == "ok" else [slide.message])
            if note and note not in slide.review_reasons
        )

    @property
    def read_slides(self) -> int:
        """The number of slides that have a reader's grade."""
        return len(self.readings)

    @property
    def reader_isup_grade(self) -> int | None:
        """The highest of the readers' grades. It is 0 only once every slide is read as benign."""
        highest = max((reading.isup_grade for reading in self.readings.values()), default=0)
        return highest if highest or self.read_slides == self.total_slides else None

    def to_row(self) -> dict[str, object]:
        """Return the values of `CASE_COLUMNS`."""
        texts = {
            "not_graded": "; ".join(self.not_graded),
            "uncertain_slides": "; ".join(self.uncertain_slides),
            "review_reason": _format_groups(self.review_reasons),
            "message": _format_groups(self.messages),
        }
        values = {column: getattr(self, column) for column in CASE_COLUMNS if column not in texts}
        return texts | {
            column: round(value, 3) if isinstance(value, float) else value
            for column, value in values.items()
        }


def summarise_cases(
    grades: Sequence[SlideGrade],
    case_of: Mapping[str, str],
    specimen: Specimen,
    readings: Mapping[str, ReaderGrade] | None = None,
) -> list[CaseGrade]:
    """Aggregate slide results by case.

    Args:
        grades: The slide results.
        case_of: The case id of each slide id. A slide that `grades` lacks counts as not graded.
        specimen: A biopsy takes its highest slide; a prostatectomy pools its pattern areas.
        readings: The readers' current grades, by slide id.

    Returns:
        Every case with at least one slide in `grades`, in the order of `case_of`.
    """
    grade_by_id, readings = {grade.slide_id: grade for grade in grades}, readings or {}
    slides_by_case: dict[str, list[SlideGrade]] = defaultdict(list)
    for slide_id, case_id in case_of.items():
        slides_by_case[case_id].append(
            grade_by_id.get(slide_id) or SlideGrade(slide_id, "failed", _MISSING_SLIDE_MESSAGE)
        )
    return [
        replace(
            _summarise_case(case_id, tuple(slides), specimen),
            readings={s.slide_id: readings[s.slide_id] for s in slides if s.slide_id in readings},
        )
        for case_id, slides in slides_by_case.items()
        if any(slide.slide_id in grade_by_id for slide in slides)
    ]


def _summarise_case(case_id: str, slides: tuple[SlideGrade, ...], specimen: Specimen) -> CaseGrade:
    positive = [slide for slide in slides if slide.isup_grade]
    if not positive:
        if all(slide.verdict == "benign" for slide in slides):
            return CaseGrade(case_id, slides, isup_grade=0, gleason_score=slides[0].gleason_score)
        return CaseGrade(case_id, slides, isup_grade=None)

    highest = max(positive, key=_get_severity)
    areas = _pool_areas(positive) if specimen == "prostatectomy" and len(positive) > 1 else {}
    score = compute_score(areas, specimen)
    if score == BENIGN:
        return CaseGrade(
            case_id,
            slides,
            isup_grade=highest.isup_grade,
            gleason_score=highest.gleason_score,
            highest_slide=highest.slide_id,
            pattern4_percent=_get_measurements(highest).pattern4_percent,
        )
    return CaseGrade(
        case_id,
        slides,
        isup_grade=score.grade,
        gleason_score=str(score),
        basis="pooled areas",
        highest_slide=highest.slide_id,
        pattern4_percent=100 * areas.get(4, 0) / sum(areas.values()),
        minor_pattern5=areas.get(5, 0) > 0 and 5 not in score,
    )


def _pool_areas(positive: Sequence[SlideGrade]) -> dict[int, float]:
    """Sum each pattern's area over `positive`; empty unless every slide has areas.

    A minor pattern that is in no slide's own score is omitted, so that it cannot raise the case's.
    """
    slide_areas = [
        (m.pattern3_mm2, m.pattern4_mm2, m.pattern5_mm2) for m in map(_get_measurements, positive)
    ]
    if not all(any(areas) for areas in slide_areas):
        return {}
    totals = [sum(area or 0.0 for area in areas) for areas in zip(*slide_areas, strict=True)]
    scored_patterns = {pattern for slide in positive for pattern in _parse_score(slide)}
    return {
        pattern: total
        for pattern, total in zip(PATTERNS, totals, strict=True)
        if pattern in scored_patterns or total >= MINOR_FRACTION * sum(totals)
    }


def _get_severity(slide: SlideGrade) -> tuple[int, int, int, float]:
    score, involvement = _parse_score(slide), _get_measurements(slide).tumour_percent
    return slide.isup_grade or 0, sum(score), score.primary, involvement or 0


def _parse_score(slide: SlideGrade) -> GleasonScore:
    score = slide.gleason_score
    return GleasonScore(*map(int, score.split("+"))) if score else BENIGN


def _get_measurements(slide: SlideGrade) -> Measurements:
    return slide.measurements or Measurements()


def _get_maximum(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _group_slide_ids(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text, slide_id in pairs:
        groups.setdefault(text, []).append(slide_id)
    return groups


def _format_groups(groups: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{', '.join(slide_ids)}: {text}" for text, slide_ids in groups.items())

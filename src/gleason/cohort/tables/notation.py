"""Parsing the notations for a grade group or Gleason score."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from gleason.cohort.tables.cells import is_missing, parse_number
from gleason.grades import BENIGN, GRADES, SCORES, GleasonScore

_MAX_TEXT_LENGTH = 100
_TERM = re.compile(
    r"""[\s(),;:=]*(?:
        (?P<benign>benign|negative|no\ cancer|no\ tumou?r)
      | (?:isup[\s_]*)?(?:isup|ggg?|grade[\s_]*group|grade|group)[\s_:-]*(?P<group>[0-5])
      | (?P<gleason>(?:gleason|gs)(?:\ score|\ sum)?[\s:]*)?
        (?:(?P<primary>\d)\s*\+\s*(?P<secondary>\d)|(?P<seven>7\ ?[ab])|(?P<number>\d\d?))
    )(?!\w)[\s)]*""",
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class GradeConstraint:
    """The scores that a text allows: `GG4` allows three, `3+4` one, and a contradiction none."""

    scores: frozenset[GleasonScore]

    @cached_property
    def grades(self) -> frozenset[int]:
        return frozenset(score.grade for score in self.scores)

    @cached_property
    def grade(self) -> int:
        (grade,) = self.grades
        return grade

    @property
    def score(self) -> GleasonScore | None:
        return next(iter(self.scores)) if len(self.scores) == 1 else None

    def __and__(self, other: "GradeConstraint") -> "GradeConstraint":
        return GradeConstraint(self.scores & other.scores)


ANY_GRADE = GradeConstraint(frozenset(SCORES))


@cache
def constrain_to_grade(grade: int) -> GradeConstraint:
    """Return the constraint that allows every score of the grade group `grade`."""
    return GradeConstraint(frozenset(score for score in SCORES if score.grade == grade))


@lru_cache(maxsize=1024)
def parse_grade(text: str, *, gleason_column: bool = False) -> GradeConstraint | None:
    """Return the scores that a cell allows: `ANY_GRADE` if it is empty, None if it is no grade.

    Args:
        text: The cell's text.
        gleason_column: Whether the column holds Gleason scores. There a bare 1 to 5 could be a
            pattern, an obsolete sum or a grade group, so it is rejected.
    """
    text = _normalise_text(text)
    if is_missing(text):
        return ANY_GRADE
    constraint = ANY_GRADE
    for scores in _parse_terms(text, gleason_column):
        if not scores:
            return None
        constraint &= GradeConstraint(frozenset(scores))
    return constraint


def join_patterns(primary: str, secondary: str) -> str:
    """Return two pattern cells as one score. A lone pattern gives `4+`, which does not parse."""
    patterns = [
        text for cell in (primary, secondary) if not is_missing(text := _normalise_text(cell))
    ]
    if len(patterns) == 2 and all(text.isdigit() for text in patterns):
        return "+".join(patterns)
    return " ".join(f"{text}+" if text.isdigit() else text for text in patterns)


def _normalise_text(text: str) -> str:
    text = (
        unicodedata.normalize("NFKC", text[: _MAX_TEXT_LENGTH + 1])
        .casefold()
        .strip()
        .removesuffix(".")
    )
    number = parse_number(text)
    return str(int(number)) if number is not None and number.is_integer() else text


def _parse_terms(text: str, gleason_column: bool) -> Iterator[list[GleasonScore]]:
    """Yield the scores that each term of `7 (3+4)` allows; an invalid term allows none."""
    position = 0
    while position < len(text):
        term = _TERM.match(text, position)
        if term is None or len(text) > _MAX_TEXT_LENGTH:
            yield []
            return
        yield list(_get_allowed_scores(term, gleason_column or text != term["number"]))
        position = term.end()


def _get_allowed_scores(term: re.Match[str], number_is_sum: bool) -> Iterable[GleasonScore]:
    if term["benign"]:
        return [BENIGN]
    if term["primary"]:
        return {GleasonScore(int(term["primary"]), int(term["secondary"]))} & ANY_GRADE.scores
    if term["seven"]:
        return [GleasonScore(3, 4) if term["seven"].endswith("a") else GleasonScore(4, 3)]
    number = int(term["group"] or term["number"])
    if term["group"] or (number in GRADES and not number_is_sum):
        return constrain_to_grade(number).scores
    return (score for score in SCORES if sum(score) == number)

"""ISUP grade groups, Gleason scores, and the rules that relate them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

GRADES = range(6)
PATTERNS = (3, 4, 5)
MINOR_FRACTION = 0.05

Specimen = Literal["biopsy", "prostatectomy"]


class GleasonScore(NamedTuple):
    """A primary and a secondary pattern; benign tissue is 0+0."""

    primary: int
    secondary: int

    @property
    def grade(self) -> int:
        """The ISUP grade group."""
        total = self.primary + self.secondary
        if total == 7:
            return 2 if self.primary == 3 else 3
        return {0: 0, 6: 1, 8: 4, 9: 5, 10: 5}[total]

    def __str__(self) -> str:
        return f"{self.primary}+{self.secondary}"


BENIGN = GleasonScore(0, 0)
SCORES = (BENIGN, *(GleasonScore(first, second) for first in PATTERNS for second in PATTERNS))


def format_grade(grade: int) -> str:
    """Return the name of `grade`: "Benign" for 0, otherwise "Grade group N"."""
    return f"Grade group {grade}" if grade else "Benign"


def compute_score(areas: Mapping[int, float], specimen: Specimen) -> GleasonScore:
    """Apply the Gleason rules to the area of each pattern.

    Args:
        areas: The area of each of patterns 3, 4 and 5, in one unit. Missing keys count as 0.
        specimen: Selects the rule for the secondary pattern.

    Returns:
        The score, or `BENIGN` if every area is 0. Of two equal areas, the higher pattern wins.
    """
    present = sorted((p for p in PATTERNS if areas.get(p, 0) > 0), key=lambda p: (areas[p], p))
    if not present:
        return BENIGN
    minor_area = MINOR_FRACTION * sum(areas[p] for p in present)
    primary = present.pop()
    counted = [p for p in present if p > primary or areas[p] >= minor_area]
    if not counted:
        return GleasonScore(primary, primary)
    if specimen == "biopsy" or (5 in counted and areas[5] > minor_area):
        return GleasonScore(primary, max(counted))
    return GleasonScore(primary, counted[-1])


def decide_grade(probabilities: Sequence[float]) -> int:
    """Decide between benign and cancer, then take the median of grades 1-5.

    Argmax would return benign at p0 = 0.3 with the remainder spread evenly.

    Args:
        probabilities: The probability of each of grades 0-5.

    Returns:
        0 if p0 exceeds 0.5, otherwise the median grade conditional on cancer.
    """
    if probabilities[0] > 0.5:
        return 0
    cumulative = list(accumulate(probabilities[1:]))
    return next(grade for grade, mass in enumerate(cumulative, 1) if mass >= cumulative[-1] / 2)

"""The batch check: whether the slides of a results directory as a whole are out of distribution.

It is derived from the stored per-slide results whenever it is needed, and is never stored.
"""

from collections.abc import Iterable
from dataclasses import replace

from gleason.results import BATCH_SHIFT_REASON, SlideGrade

MIN_GRADED_SLIDES = 6
MIN_OUT_OF_DISTRIBUTION_FRACTION = 0.5


def detect_batch_shift(grades: Iterable[SlideGrade]) -> bool:
    """Return whether enough of the stored `grades` are individually out of distribution."""
    flags = [grade.out_of_distribution for grade in grades if grade.status == "ok"]
    is_large_enough = len(flags) >= MIN_GRADED_SLIDES
    return is_large_enough and sum(flags) >= MIN_OUT_OF_DISTRIBUTION_FRACTION * len(flags)


def mark_shifted(grade: SlideGrade) -> SlideGrade:
    """Return `grade` as a shifted directory reports it: uncertain, unless it has no grade."""
    if grade.status != "ok":
        return grade
    return replace(grade, review_reasons=(BATCH_SHIFT_REASON, *grade.review_reasons))

"""The reference grade and grade distribution of a slide that several readers graded."""

import math
import statistics
from collections.abc import Collection, Sequence

from gleason.cohort.tables.notation import GradeConstraint, constrain_to_grade
from gleason.grades import GRADES


def compute_median_grade(grades: Collection[int]) -> int:
    """Return the median of `grades`, rounded up."""
    return math.ceil(statistics.median(grades))


def compute_reference(readings: Collection[GradeConstraint]) -> GradeConstraint:
    """Return the median grade, with a score if the readers who gave that grade agree on one."""
    grade = compute_median_grade([reading.grade for reading in readings])
    reference = any_score = constrain_to_grade(grade)
    for reading in readings:
        if reading.grade == grade:
            reference &= reading
    return reference if reference.scores else any_score


def compute_grade_distribution(grades: Sequence[int]) -> tuple[float, ...] | None:
    """Return the fraction of `grades` in each grade group, or None if they are unanimous."""
    if len(set(grades)) < 2:
        return None
    return tuple(grades.count(grade) / len(grades) for grade in GRADES)

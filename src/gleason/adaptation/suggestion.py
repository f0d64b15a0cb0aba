"""Selection of the slides whose labels would teach a model most (active learning)."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gleason.arrays import Float64Array
from gleason.formatting import format_count
from gleason.grades import GRADES
from gleason.results import SlideGrade


class Suggestion(NamedTuple):
    """A row of suggestions.csv."""

    slide_id: str
    rank: int
    reason: str


def select_suggestions(grades: Sequence[SlideGrade], count: int) -> list[Suggestion]:
    """Select slides that are uncertain, and that represent different parts of a cohort.

    The slides are clustered by k-means with their uncertainty as the weight. Each cluster gives
    its most uncertain slide, and clusters are ranked by their total uncertainty.

    Args:
        grades: The graded slides that have no label yet.
        count: The number of slides to select.

    Returns:
        `count` suggestions, or one for each slide if there are fewer.
    """
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    grades, count = sorted(grades, key=lambda grade: grade.slide_id), min(count, len(grades))
    probabilities = np.array([grade.probabilities for grade in grades])
    uncertainty = _compute_grade_std(probabilities) + 1e-6
    # Results without an embedding, as release 0.2.0 wrote them, differ only in their grades.
    points = _normalise_variance(probabilities.cumsum(1))
    if len({len(grade.embedding) for grade in grades}) == 1:
        points = np.hstack([points, _normalise_variance(np.array([g.embedding for g in grades]))])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Equal points.
        clusters = KMeans(count, random_state=0).fit_predict(points, sample_weight=uncertainty)
    by_uncertainty = np.argsort(-uncertainty, kind="stable")
    present, first = np.unique(clusters[by_uncertainty], return_index=True)
    totals, sizes = np.bincount(clusters, uncertainty), np.bincount(clusters)
    leaders = by_uncertainty[first][np.argsort(-totals[present], kind="stable")]
    selected = list(dict.fromkeys([*leaders, *by_uncertainty]))[:count]
    return [
        Suggestion(grades[i].slide_id, rank, _describe_choice(grades[i], int(sizes[clusters[i]])))
        for rank, i in enumerate(selected, 1)
    ]


def _compute_grade_std(probabilities: Float64Array) -> Float64Array:
    deviations = np.array(GRADES) - (probabilities @ GRADES)[:, None]
    return np.asarray(np.sqrt((probabilities * deviations**2).sum(1)))


def _normalise_variance(points: Float64Array) -> Float64Array:
    return np.asarray(points / np.sqrt(points.var(0).sum() + 1e-12))


def _describe_choice(grade: SlideGrade, cluster_size: int) -> str:
    lowest, highest = min(grade.grade_set), max(grade.grade_set)
    if grade.out_of_distribution:
        finding = "unlike the training slides"
    elif lowest < highest:
        finding = f"the grade could be {lowest} to {highest}"
    else:
        finding = f"predicted grade {lowest}"
    return (
        f"{finding}; the least certain in a group of {format_count(cluster_size, 'similar slide')}"
    )

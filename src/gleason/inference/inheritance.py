"""How a fine-tuned model keeps its parent's knowledge of the grades that its labels lack."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from gleason.arrays import Float64Array
from gleason.grades import GRADES, decide_grade
from gleason.inference.postprocessing import SlideEstimate

SLIDES_FOR_FULL_WEIGHT = 10
MIN_NEIGHBOUR_WEIGHT = 2 / 3


def compute_grade_weights(
    grades: Iterable[int], parent_grades: Collection[int]
) -> tuple[float, ...]:
    """Compute how far a fine-tuned network replaces its parent for each grade.

    Args:
        grades: The labels of the fine-tuning slides.
        parent_grades: The grades that the parent was trained on.

    Returns:
        Six weights from 0 (the parent decides) to 1 (the child decides). A grade that the parent
        never saw has weight 1.
    """
    counts = np.bincount(list(grades), minlength=len(GRADES))
    weights = np.minimum(counts / SLIDES_FOR_FULL_WEIGHT, 1)
    return tuple(float(weights[grade]) if grade in parent_grades else 1.0 for grade in GRADES)


def combine_estimates(
    parent: SlideEstimate, child: SlideEstimate, grade_weights: Sequence[float]
) -> SlideEstimate:
    """Combine the estimates of a parent model and its fine-tuned child for one slide.

    Args:
        parent: The parent's estimate.
        child: The fine-tuned network's estimate.
        grade_weights: The result of `compute_grade_weights`.

    Returns:
        An estimate with the maps and thresholds of the child if it has the greater weight on
        benign and on the decided grade, else of the parent. It is out of distribution only if it
        is so for both models.
    """
    probabilities = combine_probabilities(
        parent.probabilities,
        child.probabilities,
        grade_weights,
        parent.grades_seen,
        child.grades_seen,
    )
    # A child that saw little benign tissue cannot be trusted to delimit the tumour.
    trusts_child = min(grade_weights[0], grade_weights[decide_grade(probabilities.tolist())]) >= 0.5
    return replace(
        child if trusts_child else parent,
        probabilities=probabilities,
        embedding=child.embedding,
        grades_seen=parent.grades_seen | child.grades_seen,
        out_of_distribution=parent.out_of_distribution and child.out_of_distribution,
    )


def combine_probabilities(
    parent: Float64Array,
    child: Float64Array,
    grade_weights: Sequence[float],
    parent_grades: Collection[int],
    child_grades: Collection[int],
) -> Float64Array:
    """Combine (..., 6) probabilities, so that a grade of weight 0 keeps exactly the parent's.

        p = (1 - w) p_parent + (w . p_parent) q, where q is w p_child scaled to sum to 1

    Args:
        parent: The parent's probabilities.
        child: The fine-tuned network's probabilities.
        grade_weights: The weights w, from `compute_grade_weights`.
        parent_grades: The grades that trained the parent.
        child_grades: The grades that trained the child.
    """
    released = np.array(grade_weights)
    # The parent has been predicting its nearest known grades for a grade that it never saw.
    for grade in set(child_grades).difference(parent_grades):
        known = sorted(other for other in parent_grades if other or not grade)
        lower, higher = [g for g in known if g < grade], [g for g in known if g > grade]
        for neighbour in lower[-1:] + higher[:1]:
            released[neighbour] = max(released[neighbour], MIN_NEIGHBOUR_WEIGHT)
    child_mass = child * grade_weights
    shared = (parent @ released)[..., None] * child_mass / child_mass.sum(-1, keepdims=True)
    return np.asarray((1 - released) * parent + shared)

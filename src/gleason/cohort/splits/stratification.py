"""Assigning whole groups of slides to partitions with similar grades and centres."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from gleason.cohort.labels import Label

LabelGroup = Sequence[Label]
_Stratum = tuple[str, object]

# Grade has the most weight, so that a rare grade reaches as many training partitions as possible.
_STRATUM_WEIGHTS = {"grade": 4, "grade_and_centre": 2, "centre": 1, "size": 2}


def assign_stratified_groups(
    groups: Sequence[LabelGroup], fractions: Sequence[float], seed: int
) -> list[list[LabelGroup]]:
    """Assign each group, largest first, to the partition with the largest deficit in its strata.

    Args:
        groups: Sets of labels that must stay together. Their order does not affect the result.
        fractions: The target fraction of slides in each partition.
        seed: Seeds the order of groups of equal size and grade.

    Returns:
        The groups in each partition. None is empty, given as many groups as partitions.
    """
    partitions: list[list[LabelGroup]] = [[] for _ in fractions]
    assigned: dict[_Stratum, list[int]] = defaultdict(lambda: [0] * len(fractions))
    for group in sorted(groups, key=lambda group: _get_sort_key(group, seed)):
        strata = Counter(stratum for label in group for stratum in _get_strata(label))
        surplus = [0.0] * len(fractions)
        for stratum, count in strata.items():
            weight, total = _STRATUM_WEIGHTS[stratum[0]] * count, sum(assigned[stratum]) + count
            for index, fraction in enumerate(fractions):
                surplus[index] += weight * (assigned[stratum][index] - fraction * total)
        selected = surplus.index(min(surplus))
        partitions[selected].append(group)
        for stratum, count in strata.items():
            assigned[stratum][selected] += count
    for partition in partitions:
        if not partition:
            partition.append(_pop_least_needed(max(partitions, key=len)))
    return partitions


def _get_strata(label: Label) -> list[_Stratum]:
    return [
        ("grade", label.grade),
        ("grade_and_centre", (label.grade, label.centre)),
        ("centre", label.centre),
        ("size", None),
    ]


def _get_sort_key(group: LabelGroup, seed: int) -> tuple[int, int, bytes]:
    name = f"{seed} {min(label.slide_id for label in group)}".encode(errors="backslashreplace")
    return -len(group), max(label.grade for label in group), hashlib.sha256(name).digest()


def _pop_least_needed(groups: list[LabelGroup]) -> LabelGroup:
    """Remove and return a small group whose grades are frequent in `groups`."""
    counts = Counter(label.grade for group in groups for label in group)
    selected = max(groups, key=lambda group: min(counts[x.grade] for x in group) - len(group))
    groups.remove(selected)
    return selected

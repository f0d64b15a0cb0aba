"""The slides that must stay together: one patient's, one group's, and near-duplicates."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from gleason.cohort.labels import Label
from gleason.cohort.tables import columns
from gleason.cohort.tables.metadata_columns import read_group_ids
from gleason.cohort.tables.table import read_table
from gleason.errors import TableError
from gleason.path_types import StrPath

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


def read_groups(path: StrPath) -> list[set[str]]:
    """Return the sets of slides in a table of ids and groups. A slide may be in several.

    Raises:
        TableError: The table is unreadable, has no group column, or has lost merged cells.
    """
    names = [*columns.GROUP, *columns.PATIENT, *columns.CASE]
    table = read_table(path, columns.ID, names, "no column holds groups. Call it group_id.")
    column = table.find_column(names)
    rows = [row for row in table.rows if row.slide_id]
    if column in columns.match_columns(table.header, columns.GROUP):
        group_ids = read_group_ids(table, column, rows)
    else:
        group_ids = table.read_identifiers(column, "patient", rows)
    if not group_ids:
        raise TableError(f"{path}: the column of groups is empty. Fill it, or remove --group.")
    groups: dict[str, set[str]] = defaultdict(set)
    for row in rows:
        if row.number in group_ids:
            groups[group_ids[row.number]].add(row.slide_id)
    table.log_mapping({"group": [column]})
    return list(groups.values())


def is_group_table(group: StrPath) -> bool:
    """Return whether the value of `--group` is a file, and not the name of a column."""
    return Path(group).suffix.lower() in _TABLE_SUFFIXES


def resolve_group(group: StrPath | None) -> tuple[str | None, list[set[str]]]:
    """Return (column name, []) or (None, the table's groups) for the value of `--group`.

    Raises:
        TableError: `group` names a table that cannot be used.
    """
    if group is None:
        return None, []
    return (None, read_groups(group)) if is_group_table(group) else (str(group), [])


def merge_sets(sets: Iterable[Collection[str]]) -> list[set[str]]:
    """Return the unions of the `sets` that share a member, directly or transitively."""
    from scipy.cluster.hierarchy import DisjointSet

    components = DisjointSet()
    for members in sets:
        for member in members:
            components.add(member)
            components.merge(member, next(iter(members)))
    return list(components.subsets())


def group_slides(
    labels: Sequence[Label], duplicates: Iterable[Collection[str]] = ()
) -> dict[str, str]:
    """Return each slide's group, named after its first slide so that no patient id is output.

    Args:
        labels: Slides that share a `patient` or a `group` are joined.
        duplicates: Further sets of slide ids to join. They may include unlabelled slides.
    """
    members: dict[tuple[str, str], list[str]] = defaultdict(list)
    for label in labels:
        for attribute, value in (("patient", label.patient), ("group", label.group)):
            if value is not None:
                members[attribute, value].append(label.slide_id)
    groups = {label.slide_id: label.slide_id for label in labels}
    if linked := [slides for slides in (*members.values(), *duplicates) if len(slides) > 1]:
        for component in merge_sets(linked):
            if labelled := [slide for slide in component if slide in groups]:
                groups.update(dict.fromkeys(labelled, min(labelled)))
    return groups

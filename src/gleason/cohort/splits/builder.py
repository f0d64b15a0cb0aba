"""Folds in which no patient, group or near-duplicate is in two partitions."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gleason.cohort.labels import Label
from gleason.cohort.splits.folds import (
    MAX_FOLDS,
    Fold,
    PartitionMap,
    parse_fold_column,
    read_folds,
    write_folds,
)
from gleason.cohort.splits.groups import group_slides
from gleason.cohort.splits.stratification import LabelGroup, assign_stratified_groups
from gleason.errors import SettingsError, TableError
from gleason.formatting import format_count, format_truncated_list

TEST_FRACTION = 0.2

_FOLD_COLUMN = "the label table's fold or split column"


@dataclass(frozen=True, kw_only=True)
class SplitConfig:
    """How to split a cohort.

    Attributes:
        fold_count: The user's `--folds`, or None. One fold is a single 80/20 split.
        default_fold_count: The method's fold count, which applies if nothing else gives one.
        validation_fraction: The fraction of each fold's non-test slides used for validation.
        leave_centre_out: Whether each centre is the test set of one fold.
        splits_file: A table of the user's own folds.

    Raises:
        SettingsError: A value is out of range, or two options exclude each other.
    """

    fold_count: int | None = None
    default_fold_count: int = 5
    seed: int = 0
    validation_fraction: float = 0.0
    leave_centre_out: bool = False
    splits_file: Path | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Read `folds`, `seed`, `leave_centre_out` and `splits` from a verb's options."""
        return cls(
            fold_count=options.get("folds"),
            seed=options.get("seed", cls.seed),
            leave_centre_out=options.get("leave_centre_out", cls.leave_centre_out),
            splits_file=Path(options["splits"]) if "splits" in options else None,
        )

    def __post_init__(self) -> None:
        if self.splits_file and self.leave_centre_out:
            raise SettingsError("--splits and --leave-centre-out exclude each other. Pass one.")
        if self.fold_count is not None and not 1 <= self.fold_count <= MAX_FOLDS:
            raise SettingsError(f"--folds must be from 1 to {MAX_FOLDS}; got {self.fold_count}.")
        if not 0 <= self.validation_fraction < 1:
            raise SettingsError(
                f"The validation fraction must be in [0, 1); got {self.validation_fraction}."
            )


@dataclass(frozen=True)
class Splits:
    """A cohort's folds.

    Attributes:
        description: How the cohort was split. It is stored in the model, so it holds counts only.
        groups: The name of the group that each slide was kept in.
        notes: The slide ids, centres and file name behind `description`, for the run's report.
        declared_test_ids: Slides that the user assigned to a test partition, and that no fold
            trains or validates on. Their labels must not influence the model.
    """

    folds: list[Fold]
    description: str
    groups: dict[str, str]
    notes: list[str] = field(default_factory=list)
    declared_test_ids: frozenset[str] = frozenset()

    @property
    def has_declared_test_set(self) -> bool:
        return bool(self.declared_test_ids)

    def write(self, path: Path) -> None:
        """Save a table that `SplitConfig.splits_file` accepts."""
        write_folds(path, self.folds, self.groups)


def build_splits(
    labels: Sequence[Label],
    config: SplitConfig,
    *,
    duplicates: Iterable[Collection[str]] = (),
) -> Splits:
    """Split by the splits file, by centre, by the labels' fold column, or else at random.

    Args:
        labels: The slides to split.
        config: The options of the split.
        duplicates: Sets of slide ids that must stay together, besides patients and groups.

    Raises:
        SettingsError: `config.fold_count` contradicts the folds that another source defines.
        TableError: The supplied folds leak, or there are too few groups.
    """
    groups = group_slides(labels, duplicates)
    fold_column = {label.slide_id: label.fold for label in labels if label.fold}
    notes, is_supplied = [], False
    if config.splits_file:
        source, is_supplied = f"--splits {config.splits_file}", True
        assignments = _validate_supplied(read_folds(config.splits_file, groups), groups, source)
        method = "as given in a splits file and checked for leaks"
        notes.append(f"The splits file is {config.splits_file.name}.")
    elif config.leave_centre_out:
        source, method = "--leave-centre-out", "each testing on one centre"
        by_centre = _split_by_centre(labels, groups)
        assignments = list(by_centre.values())
        notes.append(f"The test centres, in fold order, are {format_truncated_list(by_centre)}.")
    elif fold_column:
        source, is_supplied = _FOLD_COLUMN, True
        assignments = _validate_supplied(parse_fold_column(fold_column, source), groups, source)
        method = "as given in the label table and checked for leaks"
    else:
        source, fold_count = "--folds", config.fold_count or config.default_fold_count
        assignments = _split_stratified(_collect_groups(labels, groups), fold_count, config.seed)
        method = "stratified by grade" + (" and centre" if any(x.centre for x in labels) else "")
    if config.fold_count not in (None, len(assignments)):
        raise SettingsError(
            f"--folds is {config.fold_count}, but {source} defines "
            f"{format_count(len(assignments), 'fold')}. Remove one of the two."
        )

    folds = [_add_validation(assignment, labels, groups, config) for assignment in assignments]
    fitted = {slide for fold in folds for slide in (*fold.train, *fold.validation)}
    tested = {slide for fold in folds for slide in fold.test}
    description = _describe_splits(labels, len(folds), groups, method)
    if unused := sorted(groups.keys() - fitted - tested):
        description += f" No fold uses {format_count(len(unused), 'slide')}."
        notes.append(f"Slides that no fold uses: {format_truncated_list(unused)}.")
    declared = frozenset(tested - fitted if is_supplied else ())
    return Splits(folds, description, groups, notes=notes, declared_test_ids=declared)


def _collect_groups(labels: Iterable[Label], groups: Mapping[str, str]) -> list[LabelGroup]:
    members: dict[str, list[Label]] = defaultdict(list)
    for label in labels:
        members[groups[label.slide_id]].append(label)
    return list(members.values())


def _assign_partition(groups: Iterable[LabelGroup], partition: str) -> PartitionMap:
    return {label.slide_id: partition for group in groups for label in group}


def _split_stratified(
    groups: Sequence[LabelGroup], fold_count: int, seed: int
) -> list[PartitionMap]:
    is_single = fold_count == 1
    fractions = [TEST_FRACTION, 1 - TEST_FRACTION] if is_single else [1 / fold_count] * fold_count
    if len(groups) < len(fractions):
        raise TableError(
            f"{format_count(len(groups), 'independent group')} of slides cannot be split into "
            f"{len(fractions)} partitions. Add patients, or lower --folds."
        )
    train = _assign_partition(groups, "train")
    tests = assign_stratified_groups(groups, fractions, seed)[:fold_count]
    return [train | _assign_partition(test, "test") for test in tests]


def _split_by_centre(labels: Sequence[Label], groups: Mapping[str, str]) -> dict[str, PartitionMap]:
    """A slide whose group is being tested at another centre is omitted from that fold."""
    centres = sorted({label.centre for label in labels if label.centre})
    if not 2 <= len(centres) <= MAX_FOLDS:
        raise TableError(
            f"--leave-centre-out needs 2 to {MAX_FOLDS} centres, and the labels have "
            f"{len(centres):,}. Name their column with --centre."
        )
    if missing := [label.slide_id for label in labels if not label.centre]:
        raise TableError(
            f"--leave-centre-out needs every slide's centre. Fill it in for "
            f"{format_truncated_list(missing)}."
        )
    assignments = {}
    for centre in centres:
        test = {label.slide_id: "test" for label in labels if label.centre == centre}
        test_groups = {groups[slide] for slide in test}
        train = {slide: "train" for slide in groups if groups[slide] not in test_groups}
        assignments[centre] = train | test
    return assignments


def _validate_supplied(
    supplied: list[PartitionMap], groups: Mapping[str, str], source: str
) -> list[PartitionMap]:
    """Return the supplied folds restricted to labelled slides, or raise if they leak."""
    assignments = [{s: fold[s] for s in fold if s in groups} for fold in supplied]
    for index, assignment in enumerate(assignments):
        if absent := {"train", "test"} - set(assignment.values()):
            raise TableError(
                f"Fold {index} of {source} has no labelled slide in its {min(absent)} partition. "
                "Each fold needs both train and test slides."
            )
        first_slides: dict[str, str] = {}
        leaks = [
            f"{first} ({assignment[first]}) and {slide} ({partition})"
            for slide, partition in assignment.items()
            if assignment[first := first_slides.setdefault(groups[slide], slide)] != partition
        ]
        if leaks:
            raise TableError(
                f"Fold {index} of {source} would leak, as slides of one patient or group are in "
                f"two partitions: {format_truncated_list(leaks, 5)}. Put each pair in one."
            )
    test_counts = Counter(s for fold in assignments for s in fold if fold[s] == "test")
    if repeated := [slide for slide, count in test_counts.items() if count > 1]:
        raise TableError(
            f"In {source}, test each slide in one fold only: {format_truncated_list(repeated)}."
        )
    return assignments


def _add_validation(
    assignment: PartitionMap,
    labels: Sequence[Label],
    groups: Mapping[str, str],
    config: SplitConfig,
) -> Fold:
    train = _collect_groups((x for x in labels if assignment.get(x.slide_id) == "train"), groups)
    fraction = config.validation_fraction
    needs_validation = fraction > 0 and "validation" not in assignment.values()
    if len(train) < 1 + needs_validation:
        raise TableError(
            f"A fold has {format_count(len(train), 'group')} left for training "
            "and validation, which is too few. Add patients."
        )
    if needs_validation:
        validation, _ = assign_stratified_groups(train, [fraction, 1 - fraction], config.seed)
        assignment = assignment | _assign_partition(validation, "validation")
    return Fold.from_partitions(assignment)


def _describe_splits(
    labels: Sequence[Label], fold_count: int, groups: Mapping[str, str], method: str
) -> str:
    text = f"{format_count(fold_count, 'fold') if fold_count > 1 else 'One split'}, {method}."
    group_count = len(set(groups.values()))
    if group_count < len(labels):
        criteria = {
            "patient": any(label.patient for label in labels),
            "named group": any(label.group for label in labels),
            "near-duplicates": group_count < len(set(group_slides(labels).values())),
        }
        used = " and ".join(name for name, is_used in criteria.items() if is_used)
        text += f" The {len(labels):,} slides stay together in {group_count:,} groups, by {used}."
    anonymous_count = sum(label.patient is None for label in labels)
    if anonymous_count == len(labels):
        text += " There is no patient column, so one patient's slides may lie in several folds."
    elif anonymous_count:
        text += (
            f" No patient is given for {format_count(anonymous_count, 'slide')}, which may leak."
        )
    return text

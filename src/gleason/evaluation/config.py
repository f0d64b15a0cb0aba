"""The settings of an evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gleason.cohort.splits.groups import is_group_table
from gleason.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig:
    """How grades are scored.

    Attributes:
        seed: The seed of the bootstrap.
        thresholds: The probability thresholds of the operating points.
        group_column: The column named by `--group`, with which the resampled unit is described.

    Raises:
        SettingsError: A threshold is not in (0, 1).
    """

    seed: int = 0
    thresholds: tuple[float, ...] = (0.05, 0.1, 0.5)
    group_column: str | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Read `seed`, `threshold` and `group` from a verb's options."""
        thresholds, group = options.get("threshold", cls.thresholds), options.get("group")
        if not isinstance(thresholds, list | tuple):
            thresholds = [thresholds]
        return cls(
            seed=options.get("seed", cls.seed),
            thresholds=tuple(sorted(set(thresholds))),
            group_column=None if group is None or is_group_table(group) else str(group),
        )

    def __post_init__(self) -> None:
        for threshold in self.thresholds:
            if not 0 < threshold < 1:
                raise SettingsError(f"--threshold must be in (0, 1); got {threshold}.")

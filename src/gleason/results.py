"""The per-slide results of the verbs, and the CSV columns in which they are written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gleason.arrays import Float32Array, Int64Array, Mask
from gleason.formatting import format_alternatives
from gleason.grades import GRADES, Specimen, format_grade
from gleason.quality import Quality

Status = Literal["ok", "no_tissue", "failed"]
Verdict = Literal["benign", "cancer", "uncertain", "not_graded"]

OUT_OF_DISTRIBUTION_REASON = "the tissue is unlike the training slides"
BATCH_SHIFT_REASON = "this laboratory's slides as a whole have shifted"

# A cancer grade with p0 above this is triaged as "may be cancer".
MAX_CONFIDENT_ERROR = 0.1

_NO_TISSUE_MESSAGE = "no tissue was found"
_LAYER_PREFIX = "layer:"


class Triage(StrEnum):
    """What a slide needs from its reader."""

    NOT_GRADED = "not graded"
    UNCERTAIN = "uncertain"
    CLEARED = "cleared"
    MAY_BE_CANCER = "may be cancer"
    GRADE_UNCERTAIN = "cancer, grade uncertain"
    CANCER = "cancer"


@dataclass(frozen=True)
class SlideSummary:
    """A row of slides.csv."""

    slide_id: str
    status: Status
    message: str = ""
    mpp: float | None = None
    tiles: int | None = None
    quality: Quality | None = None

    @classmethod
    def from_quality(
        cls, slide_id: str, mpp: float, tiles: int, quality: Quality
    ) -> "SlideSummary":
        """Build the summary of a readable slide; its status is `no_tissue` if `tiles` is 0."""
        notes = quality.notes if tiles else [_NO_TISSUE_MESSAGE, *quality.notes]
        status: Status = "ok" if tiles else "no_tissue"
        return cls(slide_id, status, "; ".join(notes), round(mpp, 6), tiles, quality)

    def to_row(self) -> dict[str, object]:
        """Return the values of `SLIDE_COLUMNS`."""
        return vars(self) | _round_fields(self.quality, 4)


SLIDE_COLUMNS = (
    *("slide_id", "status", "message", "mpp", "tissue_mm2", "tiles"),
    *("ink_mm2", "blurred_mm2", "unreadable_mm2"),
)


@dataclass(frozen=True)
class PieceMeasurement:
    """The lengths of one connected piece of biopsy tissue.

    `counted` is False for a piece that is taken for another section of a counted piece.
    """

    tissue_mm: float
    tumour_mm: float | None
    counted: bool

    def __str__(self) -> str:
        tumour = "" if self.tumour_mm is None else f"{self.tumour_mm:.2f} of "
        return f"{tumour}{self.tissue_mm:.2f} mm{'' if self.counted else ' (not counted)'}"


@dataclass(frozen=True)
class Measurements:
    """The tumour on one slide. Lengths require tile positions, and areas a known tile size.

    `tumour_mm` and `tissue_mm` are the sums over the counted `pieces`.
    """

    tumour_percent: float | None = None
    pattern4_percent: float | None = None
    tumour_mm: float | None = None
    tissue_mm: float | None = None
    pattern3_mm2: float | None = None
    pattern4_mm2: float | None = None
    pattern5_mm2: float | None = None
    pieces: tuple[PieceMeasurement, ...] = ()


@dataclass(frozen=True)
class SlideGrade:
    """A row of grades.csv. Only a slide whose status is `ok` has a grade.

    For an `out_of_distribution` slide, `isup_grade` is only the model's suggestion,
    `probabilities` are not calibrated, and `grade_set` holds every grade. `embedding` is the
    slide's position among the training slides' principal components; it is not a column.
    """

    slide_id: str
    status: Status
    message: str = ""
    isup_grade: int | None = None
    probabilities: tuple[float, ...] = ()
    grade_set: tuple[int, ...] = ()
    review_reasons: tuple[str, ...] = ()
    gleason_score: str | None = None
    measurements: Measurements | None = None
    quality: Quality | None = None
    out_of_distribution: bool = False
    used_in_training: bool = False
    embedding: tuple[float, ...] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        # The flag and the review reason imply each other; stored results may hold only the reason.
        has_reason = OUT_OF_DISTRIBUTION_REASON in self.review_reasons or self.is_shifted
        if self.out_of_distribution or has_reason:
            object.__setattr__(self, "out_of_distribution", True)
            object.__setattr__(self, "grade_set", tuple(GRADES))
            if not has_reason:
                reasons = (OUT_OF_DISTRIBUTION_REASON, *self.review_reasons)
                object.__setattr__(self, "review_reasons", reasons)

    @classmethod
    def create_no_tissue(cls, slide_id: str, quality: Quality | None) -> "SlideGrade":
        """Build the result of a slide without tissue; the message includes the quality notes."""
        notes = [_NO_TISSUE_MESSAGE, *(quality.notes if quality else [])]
        return cls(slide_id, "no_tissue", "; ".join(notes), quality=quality)

    @property
    def review(self) -> bool:
        """Whether a person should check the slide before the result is used."""
        return self.status != "ok" or bool(self.review_reasons)

    @property
    def is_shifted(self) -> bool:
        """Whether the slide's results directory as a whole is out of distribution."""
        return BATCH_SHIFT_REASON in self.review_reasons

    @property
    def verdict(self) -> Verdict:
        """The category under which the slide is headed and counted."""
        if self.isup_grade is None:
            return "not_graded"
        if self.out_of_distribution:
            return "uncertain"
        return "cancer" if self.isup_grade else "benign"

    @property
    def cancer_risk(self) -> float | None:
        """The probability of cancer, by which slides are ranked; None without a grade."""
        return 1 - self.probabilities[0] if self.probabilities else None

    @property
    def triage(self) -> Triage:
        """The slide's triage category, from its verdict, probabilities and review reasons."""
        if self.verdict == "not_graded":
            return Triage.NOT_GRADED
        if self.verdict == "uncertain":
            return Triage.UNCERTAIN
        if self.verdict == "benign":
            return Triage.MAY_BE_CANCER if self.review_reasons else Triage.CLEARED
        if self.probabilities and self.probabilities[0] > MAX_CONFIDENT_ERROR:
            return Triage.MAY_BE_CANCER
        return Triage.GRADE_UNCERTAIN if self.review_reasons else Triage.CANCER

    def to_row(self) -> dict[str, object]:
        """Return the values of `GRADE_COLUMNS`."""
        pieces = self.measurements.pieces if self.measurements else ()
        return (
            vars(self)
            | {f"p{grade}": round(p, 6) for grade, p in enumerate(self.probabilities)}
            | _round_fields(self.measurements, 3)
            | {
                "grade_set": " ".join(map(str, self.grade_set)),
                "review": self.review,
                "review_reason": "; ".join(self.review_reasons)
                if self.status == "ok"
                else "not graded",
                "pieces": "; ".join(map(str, pieces)),
                "verdict": self.verdict,
                "triage": self.triage.value,
            }
        )


GRADE_COLUMNS = (
    *("slide_id", "status", "message", "isup_grade"),
    *(f"p{grade}" for grade in GRADES),
    *("grade_set", "review", "review_reason", "gleason_score"),
    *(column.name for column in fields(Measurements)),
    *("verdict", "triage", "out_of_distribution", "used_in_training"),
)


@dataclass(frozen=True)
class ReaderGrade:
    """The grade that a slide's readers gave it; for a panel, their consensus."""

    isup_grade: int
    readers: tuple[str, ...] = ()


@dataclass(frozen=True)
class TileMaps:
    """A model's per-tile outputs, and the geometry that is drawn with them.

    All positions are in level-0 pixels.

    Attributes:
        coords: (N, 2) top-left x, y of each tile.
        side: The width of a tile.
        layers: Values of shape (N,), or (N, h, w) if they vary within a tile, with NaN for a tile
            that was not scored. The first layer is the default.
        patterns: (N, 4) probabilities of benign and of patterns 3, 4 and 5.
        excluded: (N,) True for the tiles of small foci that the score does not count.
        centre_lines: (M, 4) points along the measured pieces: x, y, the index in
            `Measurements.pieces`, and 1 if the segment to the next point is tumour.
        unassessed_regions: (K, 5) boxes of tissue that was not assessed: x, y, width, height
            and cause.
        tissue_mask: (H, W) True on tissue, over the bounding box of the tiles.
    """

    coords: Int64Array
    side: float
    layers: dict[str, Float32Array] = field(default_factory=dict)
    patterns: Float32Array | None = None
    excluded: Mask | None = None
    centre_lines: Float32Array | None = None
    unassessed_regions: NDArray[np.int32] | None = None
    tissue_mask: Mask | None = None

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return every field that is set as a named array, for `numpy.savez`."""
        arrays = {name: value for name, value in vars(self).items() if name != "layers"}
        arrays |= {_LAYER_PREFIX + name: values for name, values in self.layers.items()}
        return {name: np.asarray(value) for name, value in arrays.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "TileMaps":
        """Rebuild the maps from the result of `to_arrays`.

        Raises:
            KeyError: `arrays` lacks `coords` or `side`.
        """
        layers = {
            name.removeprefix(_LAYER_PREFIX): arrays[name]
            for name in arrays
            if name.startswith(_LAYER_PREFIX)
        }
        optional = {f.name: arrays.get(f.name) for f in fields(cls) if f.default is None}
        return cls(arrays["coords"], float(arrays["side"]), layers, **optional)


def classify_tiles(patterns: Float32Array) -> NDArray[np.intp]:
    """Classify tiles as benign or cancer, then cancer tiles by their most probable pattern.

    Args:
        patterns: (N, 4) probabilities of benign and of patterns 3, 4 and 5.

    Returns:
        (N,) column indices into `patterns`.
    """
    return np.where(patterns[:, 0] < 0.5, patterns[:, 1:].argmax(1) + 1, 0)


@dataclass(frozen=True)
class ModelCard:
    """The description of a model that reports show.

    `validation` holds out-of-fold metrics. `sensitivity` is the out-of-fold sensitivity for cancer
    at which benign slides are cleared, or None if the model has no such threshold.
    """

    method: str
    digest: str
    inputs: str
    specimen: Specimen
    training_slides: int
    folds: int
    split: str
    validation: dict[str, float | None]
    grades_seen: tuple[int, ...]
    coverage: float
    synthetic: bool
    sensitivity: float | None = None

    def get_caveats(self) -> list[str]:
        """Return the limitations that apply to every result of this model.

        Returns:
            Lower-case clauses without a full stop, in the form of review reasons.
        """
        caveats = []
        if self.synthetic:
            caveats.append(
                "this model was trained on synthetic slides, "
                "so its grades say nothing about real tissue"
            )
        unseen = [format_grade(grade).lower() for grade in GRADES if grade not in self.grades_seen]
        if unseen:
            caveats.append(
                f"no training slide was {format_alternatives(unseen)}, "
                "so this model cannot recognise one that is"
            )
        return caveats


def _round_fields(record: Quality | Measurements | None, digits: int) -> dict[str, object]:
    values = vars(record) if record else {}
    return {
        name: round(value, digits) if isinstance(value, float) else value
        for name, value in values.items()
    }

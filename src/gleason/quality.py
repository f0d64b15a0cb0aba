"""The area of tissue on a slide, and the part of it that could not be assessed."""

from collections.abc import Iterable
from dataclasses import dataclass

_SHARPNESS_QUANTILE = 0.05
_SHARPNESS_TOLERANCE = 0.9


@dataclass(frozen=True)
class Quality:
    """Results of quality control for one slide. Areas are in mm2.

    Attributes:
        tissue_mm2: Visible tissue, including blurred and unreadable tissue.
        ink_mm2: Estimated tissue under ink. It is not part of `tissue_mm2`.
        blurred_mm2: Tissue that is out of focus.
        unreadable_mm2: Tissue in damaged parts of the file.
        looks_like_he: False only in features that release 0.2.0 extracted from another stain.
            Extraction now fails for such a slide.
        warnings: Other findings. Each is added to the row's message and sets the review flag.
        pen_mm2: All pen marks, on glass or on tissue.
        sharpness: Median over the tiles of the fine-detail ratio; about 2 to 4 on a sharp scan.
            None if focus was not measured.
    """

    tissue_mm2: float
    ink_mm2: float = 0.0
    blurred_mm2: float = 0.0
    unreadable_mm2: float = 0.0
    looks_like_he: bool = True
    warnings: tuple[str, ...] = ()
    pen_mm2: float = 0.0
    sharpness: float | None = None

    @property
    def unassessed_fraction(self) -> float:
        """The fraction of all tissue that is under ink, blurred or unreadable."""
        unassessed_mm2 = self.ink_mm2 + self.blurred_mm2 + self.unreadable_mm2
        if not unassessed_mm2:
            return 0.0
        return min(1.0, unassessed_mm2 / (self.tissue_mm2 + self.ink_mm2))

    @property
    def notes(self) -> list[str]:
        """One phrase per finding, for the row's message. Pen marks on glass are no finding."""
        area_by_cause = {
            "hidden by ink": self.ink_mm2,
            "blurred": self.blurred_mm2,
            "unreadable": self.unreadable_mm2,
        }
        notes = [
            f"{area / (self.tissue_mm2 + self.ink_mm2):.1%} of the tissue is {cause}"
            for cause, area in area_by_cause.items()
            if area
        ]
        notes += self.warnings
        return notes if self.looks_like_he else [*notes, "the stain does not look like H&E"]


def fit_min_sharpness(sharpness_values: Iterable[float | None]) -> float | None:
    """Fit the sharpness below which a slide is more blurred than a model's training slides.

    Blur that is normal for one scanner can change the grades of a model trained on a sharper one.

    Args:
        sharpness_values: `Quality.sharpness` of each training slide.

    Returns:
        90% of the 5th percentile, or None if no slide has a value.
    """
    values = sorted(value for value in sharpness_values if value is not None)
    return _SHARPNESS_TOLERANCE * values[int(_SHARPNESS_QUANTILE * len(values))] if values else None


def check_sharpness(quality: Quality | None, min_sharpness: float | None) -> list[str]:
    """Compare a slide's sharpness with a model's limit.

    Args:
        quality: The slide's quality, or None for third-party features.
        min_sharpness: Result of `fit_min_sharpness` for the model.

    Returns:
        One review reason if the slide is below the limit; none if it is not or either is unknown.
    """
    sharpness = quality.sharpness if quality else None
    if sharpness is None or min_sharpness is None or sharpness >= min_sharpness:
        return []
    return [
        "the tissue is blurred compared with the training slides "
        f"(sharpness {sharpness:.2f}, expected at least {min_sharpness:.2f})"
    ]

"""A slide's mask or annotation, mapped onto its tiles."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gleason.arrays import Float32Array, Mask
from gleason.cohort.labels import Label
from gleason.errors import FeatureError
from gleason.features.tileset import SlideRecord, TileSet
from gleason.slides.annotations.masks import compute_mask_fractions, read_cancer_mask
from gleason.training.slide_cache import SlideCache


@dataclass(frozen=True, kw_only=True)
class SlideMask:
    """The mask file `path` of a labelled slide. The label's centre selects PANDA's coding."""

    path: Path
    digest: str
    label: Label
    cache: SlideCache

    def compute_fractions(self, tiles: TileSet) -> Float32Array:
        """Return the (N, 5) `Target.mask_fractions` of `tiles`.

        Raises:
            FeatureError: `tiles` are third-party features, which lack the slide's geometry.
            SlideError: The mask cannot be read.
        """
        layout, record = tiles.layout, tiles.record
        if not layout or not record:
            raise FeatureError(
                f"{self.path}: third-party features lack the slide geometry that a mask requires. "
                "Train from --slides, or omit --masks."
            )
        arguments = self._get_mask_arguments(record)
        return self.cache.get_or_compute(
            f"mask fractions {self.digest} {arguments}",
            lambda: compute_mask_fractions(self.path, layout.coords, layout.side, **arguments),
        )

    def read_cancer_mask(self, record: SlideRecord) -> Mask:
        """Return the annotated cancer at the resolution of the overview in `record`."""
        return read_cancer_mask(
            self.path, record.overview_scale, **self._get_mask_arguments(record)
        )

    def _get_mask_arguments(self, record: SlideRecord) -> dict[str, Any]:
        centre = (self.label.centre or "").lower()
        return {
            "slide_size": record.size,
            "scenes": record.get_scenes(),
            "coding": centre if centre in ("radboud", "karolinska") else None,
            "grade": self.label.grade,
        }

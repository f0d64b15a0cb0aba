"""From a network's prediction to a row of grades.csv: grade, confidence and measurements."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gleason.arrays import Float64Array
from gleason.errors import FeatureError, SlideError
from gleason.features.tileset import TileSet
from gleason.grades import Specimen, decide_grade
from gleason.inference.calibration import Calibration
from gleason.inference.descriptor import compute_descriptor
from gleason.inference.out_of_distribution import OutOfDistributionDetector
from gleason.inference.prediction import Prediction
from gleason.inference.triage import get_review_reasons
from gleason.pathology.measurement import SUSPICIOUS_PROBABILITY, analyse_patterns
from gleason.pathology.specimen import check_specimen_geometry
from gleason.quality import check_sharpness
from gleason.results import SlideGrade, TileMaps


@dataclass(frozen=True, kw_only=True)
class GradePostprocessor:
    """The parts of a model that are fitted on held-out slides.

    Attributes:
        calibration: Converts logits to probabilities and grade sets.
        detectors: The training cohort's, then those of the laboratories that the model was
            adapted to. A slide is out of distribution if all of them reject it.
        is_declared: Whether the user declared how the training features were extracted.
        minimum_area: The area, in tiles, above which a pattern counts.
        specimen: Selects the scoring rules.
    """

    calibration: Calibration
    detectors: tuple[OutOfDistributionDetector, ...]
    is_declared: bool = False
    minimum_area: float
    specimen: Specimen

    @property
    def min_sharpness(self) -> float | None:
        """The sharpness below which a slide is softer than every cohort that the model knows."""
        limits = [d.min_sharpness.item() for d in self.detectors if d.min_sharpness is not None]
        return min(limits, default=None)

    def estimate_slide(self, tiles: TileSet, prediction: Prediction) -> "SlideEstimate":
        """Calibrate `prediction`, and test whether `tiles` are out of distribution."""
        descriptor = compute_descriptor(tiles.values, tiles.layout.tissue if tiles.layout else None)
        is_unverified = self.is_declared and tiles.fingerprint.tool == "gleason"
        return SlideEstimate(
            probabilities=self.calibration.compute_probabilities(prediction.logits).mean(0),
            prediction=prediction,
            grades_seen=frozenset(self.calibration.seen),
            out_of_distribution=all(
                detector.is_out_of_distribution(descriptor, is_unverified=is_unverified)
                for detector in self.detectors
            ),
            embedding=tuple(self.detectors[0].embed_slide(descriptor).round(2).tolist()),
            postprocessor=self,
        )


@dataclass(frozen=True, kw_only=True)
class SlideEstimate:
    """One model's calibrated probabilities for a slide, before a grade is decided."""

    probabilities: Float64Array
    prediction: Prediction
    grades_seen: frozenset[int]
    out_of_distribution: bool
    embedding: tuple[float, ...]
    postprocessor: GradePostprocessor


def build_slide_grade(
    slide_id: str, tiles: TileSet, estimate: SlideEstimate
) -> tuple[SlideGrade, TileMaps | None]:
    """Decide a slide's grade and review reasons, and measure its tumour.

    Args:
        slide_id: The id for the result.
        tiles: The slide's tiles.
        estimate: The model's estimate for `tiles`.

    Returns:
        The result, and the per-tile maps if the tiles' positions are known.

    Raises:
        FeatureError: The probabilities are not finite.
    """
    probabilities, prediction = estimate.probabilities, estimate.prediction
    calibration, specimen = estimate.postprocessor.calibration, estimate.postprocessor.specimen
    if not np.isfinite(probabilities).all():
        raise FeatureError(f"{slide_id}: the features overflow the model. Extract them again.")
    grade = decide_grade(probabilities.tolist())
    grade_set = calibration.compute_grade_set(probabilities)
    # Without a fitted threshold, a slide is cleared only if its set holds no cancer grade.
    has_fitted_threshold = calibration.sensitivity is not None
    can_clear = has_fitted_threshold or grade_set == (0,)
    reasons = get_review_reasons(
        grade=grade,
        cancer_risk=1 - probabilities[0],
        max_cleared_risk=calibration.max_cleared_risk if can_clear else 0,
        grade_set=grade_set,
        quality=tiles.quality,
    )
    reasons += check_sharpness(tiles.quality, estimate.postprocessor.min_sharpness)
    geometry: dict[str, Any] = get_tile_geometry(tiles) | {
        "tile_mm": tiles.tile_scale.size_mm if tiles.tile_scale else None,
        "specimen": specimen,
    }
    warnings = (
        *_check_mosaic_coverage(tiles, prediction),
        *check_specimen_geometry(**geometry, tile_count=len(tiles.values)),
    )
    if estimate.out_of_distribution and estimate.postprocessor.is_declared:
        warnings += ("the declared --encoder, --tile-mpp or --tile-size may be wrong",)
    result = SlideGrade(
        slide_id=slide_id,
        status="ok",
        message="; ".join([*(tiles.quality.notes if tiles.quality else []), *warnings]),
        isup_grade=grade,
        probabilities=tuple(probabilities.tolist()),
        grade_set=grade_set,
        review_reasons=(*reasons, *warnings),
        quality=tiles.quality,
        out_of_distribution=estimate.out_of_distribution,
        embedding=estimate.embedding,
    )
    maps = prediction.to_tile_maps(tiles.layout)
    if prediction.patterns is None:
        return result, maps
    analysis = analyse_patterns(
        prediction.patterns,
        grade=grade,
        minimum_area=estimate.postprocessor.minimum_area,
        # A fitted threshold already covers faint foci, so only tiles drawn as tumour count.
        suspicious_probability=0.5 if has_fitted_threshold else SUSPICIOUS_PROBABILITY,
        **geometry,
    )
    result = replace(
        result,
        gleason_score=str(analysis.score),
        measurements=analysis.measurements,
        review_reasons=result.review_reasons + analysis.review_reasons,
    )
    return result, analysis.annotate_maps(maps)


def get_tile_geometry(tiles: TileSet) -> dict[str, Any]:
    """Return the `cells`, `tissue` and `stride` arguments of the measuring functions."""
    if not (layout := tiles.layout):
        return {"cells": None, "tissue": None}
    stride = layout.stride / layout.side
    return {"cells": layout.grid_positions, "tissue": layout.tissue, "stride": stride}


def check_stain(slide_id: str, tiles: TileSet) -> None:
    """Reject stored features of a slide that is not H&E.

    Raises:
        SlideError: The quality record of `tiles` reports another stain.
    """
    if tiles.quality and not tiles.quality.looks_like_he:
        raise SlideError(f"{slide_id}: the stain is not H&E. Use the H&E section.")


def _check_mosaic_coverage(tiles: TileSet, prediction: Prediction) -> list[str]:
    """A mosaic with a fixed tile count leaves the remaining tissue unscored."""
    layer = prediction.layers.get("activation")
    tissue = tiles.layout.tissue if tiles.layout else None
    if layer is None or tissue is None:
        return []
    is_scored = ~np.isnan(layer.reshape(len(layer), -1)[:, 0])
    if is_scored.all():
        return []
    return [f"the mosaic holds {tissue[is_scored].sum() / tissue.sum():.0%} of the tissue"]

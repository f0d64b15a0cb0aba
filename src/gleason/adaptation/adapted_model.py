"""A model's metadata and tensors in memory, and the changes that adaptation makes to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from gleason.adaptation.feature_shift import estimate_feature_shift
from gleason.adaptation.recalibration import Correction
from gleason.arrays import Float32Array, Float64Array, Int64Array
from gleason.inference.calibration import Calibration
from gleason.inference.descriptor import SlideDescriptor
from gleason.inference.ensemble import DETECTOR_PART, PARENT_PREFIX, SHIFT_PART
from gleason.inference.out_of_distribution import OutOfDistributionDetector
from gleason.models.serialisation import Arrays, ModelInfo


@dataclass(frozen=True)
class ModelState:
    """The content of a model file. Each method returns a changed copy."""

    info: ModelInfo
    parts: dict[str, Arrays]

    def shift_features(self, slide_means: Float32Array) -> Self | None:
        """Subtract the shift of the local (S, D) `slide_means`; None if it cannot be estimated."""
        if self.info.fingerprint.is_pixels:
            return None
        shifts = {}
        for prefix in self._iterate_prefixes():
            detector = OutOfDistributionDetector(**self.parts[prefix + DETECTOR_PART])
            if (shift := estimate_feature_shift(slide_means, detector)) is not None:
                shifts[prefix + SHIFT_PART] = {"offset": shift}
        return replace(self, parts=self.parts | shifts) if shifts else None

    def is_shifted_from(self, descriptors: Sequence[SlideDescriptor]) -> bool:
        """Return whether at least half of the slides are unlike the model's training slides."""
        detector = OutOfDistributionDetector(**self.parts[DETECTOR_PART])
        return 2 * sum(map(detector.is_out_of_distribution, descriptors)) >= len(descriptors)

    def correct_calibration(self, correction: Correction) -> Self:
        """Apply `correction` to the calibration of the model and of each ancestor."""
        return replace(self, info=_correct_calibration(self.info, correction))

    def fit_thresholds(
        self,
        probabilities: Float64Array,
        true_grades: Int64Array,
        groups: Sequence[str],
        sensitivity: float,
    ) -> Self:
        """Refit the grade-set and clearance thresholds, as `Calibration.fit_thresholds` does."""

        def fit_generation(info: ModelInfo) -> ModelInfo:
            calibration = Calibration(**info.calibration)
            fitted = calibration.fit_thresholds(probabilities, true_grades, groups, sensitivity)
            parent = info.parent and fit_generation(info.parent)
            return info.model_copy(update={"calibration": fitted.model_dump(), "parent": parent})

        return replace(self, info=fit_generation(self.info))

    def add_detector(self, detector: OutOfDistributionDetector) -> Self:
        """Also accept as in distribution every slide that `detector` accepts."""
        count = sum(name.startswith(DETECTOR_PART) for name in self.parts)
        return replace(self, parts=self.parts | {f"{DETECTOR_PART}{count}": detector.to_arrays()})

    def _iterate_prefixes(self) -> Iterator[str]:
        info: ModelInfo | None = self.info
        prefix = ""
        while info:
            yield prefix
            info, prefix = info.parent, prefix + PARENT_PREFIX


def _correct_calibration(info: ModelInfo, correction: Correction) -> ModelInfo:
    calibration = correction.apply_to(Calibration(**info.calibration)).model_dump()
    parent = info.parent and _correct_calibration(info.parent, correction)
    return info.model_copy(update={"calibration": calibration, "parent": parent})

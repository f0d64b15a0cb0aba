"""Out-of-fold grades, and the postprocessor of the saved model.

Nothing that grades a fold is fitted on that fold's test slides, and the label of a slide that is
only ever tested never reaches the saved model.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gleason.arrays import Float32Array, Float64Array
from gleason.cohort.splits.builder import Splits
from gleason.cohort.splits.folds import Fold
from gleason.evaluation.metrics import fit_thresholds
from gleason.inference.calibration import Calibration
from gleason.inference.ensemble import Ensemble
from gleason.inference.inheritance import combine_estimates, compute_grade_weights
from gleason.inference.out_of_distribution import OutOfDistributionDetector
from gleason.inference.postprocessing import (
    GradePostprocessor,
    build_slide_grade,
    get_tile_geometry,
)
from gleason.inference.prediction import Prediction
from gleason.pathology.measurement import compute_candidate_areas, fit_minimum_area
from gleason.results import SlideGrade
from gleason.runtime.progress import track_progress
from gleason.training.fold_job import FoldJob
from gleason.training.manifest import DatasetManifest


@dataclass
class OutOfFoldResults:
    """The results for the test slides of all folds. Dictionaries are keyed by slide id.

    Attributes:
        grades: The out-of-fold grades.
        parent_grades: The grades that the parent model gives, when fine-tuning.
        fold_of: The index of the fold that tested each slide.
        thresholded: Six decisions at the validation slides' ROC-optimal thresholds.
        masked: The predictions of the slides that have a mask.
        history: One row for each fold, stage and epoch.
    """

    grades: dict[str, SlideGrade] = field(default_factory=dict)
    parent_grades: dict[str, SlideGrade] = field(default_factory=dict)
    fold_of: dict[str, int] = field(default_factory=dict)
    thresholded: dict[str, list[bool]] = field(default_factory=dict)
    masked: dict[str, Prediction] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class _HeldOutScore:
    """What fitting a postprocessor needs from one held-out slide."""

    slide_id: str
    logits: Float32Array
    candidate_areas: Float64Array | None


def get_development_slides(folds: Iterable[Fold]) -> set[str]:
    """Return the ids of the slides that train or validate any of `folds`."""
    return {slide_id for fold in folds for slide_id in (*fold.train, *fold.validation)}


def is_holdout_design(folds: Sequence[Fold]) -> bool:
    """Return whether no test slide of `folds` trains or validates another fold.

    The model must then be calibrated on validation slides.
    """
    return get_development_slides(folds).isdisjoint(s for fold in folds for s in fold.test)


class CrossValidation:
    """Fits postprocessors on the held-out predictions of finished folds.

    Args:
        jobs: The finished job of each fold.
        manifest: The cohort.
        splits: The folds that `jobs` trained.
        coverage: The fraction of grade sets that should hold the true grade.
        sensitivity: The fraction of cancers that must not be cleared.
        parent: The model that the jobs fine-tuned, if any.
    """

    def __init__(
        self,
        jobs: Sequence[FoldJob],
        manifest: DatasetManifest,
        splits: Splits,
        *,
        coverage: float,
        sensitivity: float,
        parent: Ensemble | None = None,
    ) -> None:
        self._jobs, self._manifest, self._splits, self._parent = jobs, manifest, splits, parent
        self._coverage, self._sensitivity = coverage, sensitivity
        self._development = get_development_slides(splits.folds)
        self._test_scores: list[_HeldOutScore] = []
        self._validation_scores: list[list[_HeldOutScore]] = []
        for job, fold in zip(jobs, splits.folds, strict=True):
            predictions = job.load_result().held_out
            reused = (slide_id for slide_id in fold.test if slide_id in self._development)
            self._test_scores += self._iterate_scores(predictions, reused)
            self._validation_scores.append(list(self._iterate_scores(predictions, fold.validation)))

    def fit_final_postprocessor(self) -> GradePostprocessor:
        """Fit the postprocessor for new slides, on all held-out scores of development slides."""
        validation = [score for scores in self._validation_scores for score in scores]
        return self._fit_postprocessor(self._test_scores or validation, sorted(self._development))

    def compute_final_grade_weights(self) -> tuple[float, ...]:
        """Return the saved model's weight for each grade against its parent; empty without one."""
        return self._compute_grade_weights({s for fold in self._splits.folds for s in fold.train})

    def grade_out_of_fold(self) -> OutOfFoldResults:
        """Grade each fold's test slides with that fold's network."""
        results = OutOfFoldResults()
        with track_progress("Grading the held-out slides", len(self._jobs)) as report_progress:
            for index, fold in enumerate(self._splits.folds):
                report_progress(index, f"fold {index + 1}")
                self._grade_fold(index, fold, results)
        return results

    def _grade_fold(self, index: int, fold: Fold, results: OutOfFoldResults) -> None:
        tested, validation = set(fold.test), self._validation_scores[index]
        other_folds = [score for score in self._test_scores if score.slide_id not in tested]
        postprocessor = self._fit_postprocessor(other_folds or validation, fold.train)
        grade_weights, thresholds = self._compute_grade_weights(fold.train), None
        if validation:
            thresholds = fit_thresholds(
                self._get_true_grades(score.slide_id for score in validation),
                postprocessor.calibration.compute_probabilities([s.logits for s in validation]),
            )
        fold_result = self._jobs[index].load_result()
        results.history += [{"fold": index} | row for row in fold_result.history]
        for slide_id in fold.test:
            entry, prediction = self._manifest.entries[slide_id], fold_result.held_out[slide_id]
            tiles = entry.read_tiles()
            estimate = postprocessor.estimate_slide(tiles, prediction)
            if self._parent:
                inherited = self._parent.estimate_slide(tiles)
                results.parent_grades[slide_id], _ = build_slide_grade(slide_id, tiles, inherited)
                if min(grade_weights) < 1:
                    estimate = combine_estimates(inherited, estimate, grade_weights)
            results.grades[slide_id], _ = build_slide_grade(slide_id, tiles, estimate)
            results.fold_of[slide_id] = index
            if thresholds is not None:
                results.thresholded[slide_id] = (estimate.probabilities >= thresholds).tolist()
            if entry.mask:
                results.masked[slide_id] = prediction

    def _iterate_scores(
        self, predictions: Mapping[str, Prediction], slide_ids: Iterable[str]
    ) -> Iterator[_HeldOutScore]:
        for slide_id in slide_ids:
            patterns, areas = predictions[slide_id].patterns, None
            if patterns is not None:
                tiles = self._manifest.entries[slide_id].read_tiles()
                areas = compute_candidate_areas(patterns, **get_tile_geometry(tiles))
            yield _HeldOutScore(slide_id, predictions[slide_id].logits[0], areas)

    def _fit_postprocessor(
        self, scores: Sequence[_HeldOutScore], training_ids: Sequence[str]
    ) -> GradePostprocessor:
        groups, specimen = self._splits.groups, self._jobs[0].spec.specimen
        true_grades = self._get_true_grades(score.slide_id for score in scores)
        areas = [score.candidate_areas for score in scores if score.candidate_areas is not None]
        calibration = Calibration.fit(
            [score.logits for score in scores],
            true_grades,
            [groups[score.slide_id] for score in scores],
            coverage=self._coverage,
            sensitivity=self._sensitivity,
            trained_grades=self._get_true_grades(training_ids),
        )
        detector = OutOfDistributionDetector.fit(
            [self._manifest.descriptors[slide_id] for slide_id in training_ids],
            [groups[slide_id] for slide_id in training_ids],
            grades=self._get_true_grades(training_ids),
            sharpness=(self._manifest.entries[slide_id].sharpness for slide_id in training_ids),
        )
        return GradePostprocessor(
            calibration=calibration,
            detectors=(detector,),
            minimum_area=fit_minimum_area(areas, true_grades, specimen) if areas else 0,
            specimen=specimen,
        )

    def _compute_grade_weights(self, training_ids: Iterable[str]) -> tuple[float, ...]:
        if not self._parent:
            return ()
        grades = self._get_true_grades(training_ids)
        return compute_grade_weights(grades, self._parent.info.grades_seen)

    def _get_true_grades(self, slide_ids: Iterable[str]) -> list[int]:
        return [self._manifest.entries[slide_id].label.grade for slide_id in slide_ids]

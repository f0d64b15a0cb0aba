"""The steps of `adapt`: fit the candidates, keep the best, and write it with its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gleason.adaptation.adapted_model import ModelState
from gleason.adaptation.fitting import Candidate, select_candidate
from gleason.adaptation.local_cohort import LocalCohort
from gleason.adaptation.selection import compute_decided_kappa, improves_grading
from gleason.cohort.labels import Label, LabelTable
from gleason.cohort.splits.groups import group_slides
from gleason.evaluation.metrics import compute_metrics
from gleason.experiment.artifacts import HEADLINE_METRICS
from gleason.experiment.config import ExperimentConfig
from gleason.experiment.lifecycle import train_method
from gleason.files import compute_value_digest, write_csv, write_json
from gleason.formatting import format_count, format_number
from gleason.grades import decide_grade
from gleason.inference.out_of_distribution import OutOfDistributionDetector
from gleason.models.serialisation import (
    MODEL_FILE_NAME,
    read_model_info,
    read_model_tensors,
    write_model,
)
from gleason.provenance import build_provenance
from gleason.reports.pages.run import write_evaluation
from gleason.results import GRADE_COLUMNS, SlideGrade, SlideSummary
from gleason.runtime.resources import WorkerResources

MIN_LABELS = 10
MIN_LABELS_FOR_FINE_TUNING = 50
FINE_TUNING_DIRECTORY = "fine-tuning"


@dataclass(frozen=True, kw_only=True)
class AdaptationRun:
    """The result of `adapt`.

    Attributes:
        model: The model file.
        adaptation: What was fitted: `none` if the parent's grades are kept, `fine-tuning`, or
            a combination of `feature shift` with `cancer threshold` or `calibration`.
        metrics: The content of metrics.json. With labels, it holds the held-out metrics, and
            the parent's under `parent`.
        slides: One row for each input.
        notes: What was done, and what was not.
    """

    model: Path
    adaptation: str
    metrics: dict[str, Any] = field(repr=False)
    slides: list[SlideSummary] = field(repr=False)
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """Adapts `parent` to `cohort`, and writes the result to the claimed `output_directory`.

    `config.training.init` is the parent's file. `labels` are those of usable slides.
    """

    parent: ModelState
    cohort: LocalCohort
    labels: Sequence[Label]
    config: ExperimentConfig
    device: str
    output_directory: Path

    @property
    def digest(self) -> str:
        """Identifies everything that determines the adapted model."""
        return compute_value_digest(
            [
                self.parent.info.run,
                self.cohort.content_digests,
                [label.to_digest_record() for label in self.labels],
                self._get_options(),
            ]
        )

    def run(self, notes: Sequence[str]) -> AdaptationRun:
        """Adapt the model, and write it with its metrics.

        Args:
            notes: Notes on the label table, for the report.

        Raises:
            OutputError: A file cannot be written.
            ModelError: Fine-tuning failed.
        """
        means = np.array([descriptor.mean for descriptor in self.cohort.descriptors.values()])
        shifted, notes = self.parent.shift_features(means), list(notes)
        provenance = build_provenance(
            options=self._get_options(),
            seed=self.config.split.seed,
            labels=((label.slide_id, label.grade) for label in self.labels),
        )
        if len(self.labels) < MIN_LABELS:
            name, state = "none", self.parent
            # Removing a slight shift is as likely to lower the agreement as to raise it.
            if shifted and self.parent.is_shifted_from(list(self.cohort.descriptors.values())):
                name, state = "feature shift", shifted
            notes.append(
                f"With {format_count(len(self.labels), 'label')}, the adapted model is not "
                "validated, and slides unlike the training slides stay uncertain. "
                f"`gleason suggest` selects slides to label; at least {MIN_LABELS} are required."
            )
            metrics: dict[str, Any] = {"adaptation": name, "notes": notes, "provenance": provenance}
            write_json(self.output_directory / "metrics.json", metrics)
        else:
            unchanged, selected = self._select_model(shifted, notes)
            name, state = selected.name, selected.state
            metrics = self._write_evaluation(unchanged, selected, notes, provenance)
        self._write_model(state, metrics, provenance)
        return AdaptationRun(
            model=self.output_directory / MODEL_FILE_NAME,
            adaptation=name,
            metrics=metrics,
            slides=[summary for _, summary in sorted(self.cohort.summaries.items())],
            notes=notes,
        )

    def _get_options(self) -> dict[str, object]:
        training = self.config.training
        return {
            "parent": self.parent.info.run,
            "sensitivity": training.sensitivity,
            "epochs": training.epochs,
            "seed": self.config.split.seed,
        }

    def _select_model(
        self, shifted: ModelState | None, notes: list[str]
    ) -> tuple[Candidate, Candidate]:
        group_of = group_slides(self.labels)
        groups = [group_of[label.slide_id] for label in self.labels]
        true_grades = np.array([label.grade for label in self.labels])
        unchanged, selected = select_candidate(
            self.parent,
            shifted,
            self.labels,
            groups=groups,
            feature_paths=self.cohort.feature_paths,
            resources=WorkerResources(self.device, torch.get_num_threads()),
        )
        if len(set(groups)) >= MIN_LABELS_FOR_FINE_TUNING:
            tuned = self._fine_tune()
            if improves_grading(tuned.probabilities, selected.probabilities, true_grades):
                selected = tuned
        digests = {self.cohort.content_digests[label.slide_id] for label in self.labels}
        if seen := digests.intersection(self.parent.info.training_slides):
            notes.append(
                f"Data leakage: the parent was trained on {len(seen):,} of the "
                f"{len(self.labels):,} labelled slides, so the metrics are optimistic."
            )
        if not 0 < np.count_nonzero(true_grades) < len(true_grades):
            notes.append("The cancer threshold is unchanged: it requires benign and cancer labels.")
        sensitivity = self.config.training.sensitivity
        state = selected.state.fit_thresholds(
            selected.probabilities, true_grades, groups, sensitivity
        )
        # Local slides count as in distribution only where the model has been seen to work.
        if (
            len(set(true_grades)) > 1
            and compute_decided_kappa(selected.probabilities, true_grades) > 0
        ):
            descriptors = self.cohort.descriptors
            local_groups = [group_of.get(slide_id, slide_id) for slide_id in descriptors]
            state = state.add_detector(
                OutOfDistributionDetector.fit(
                    list(descriptors.values()),
                    local_groups,
                    sharpness=(
                        s.quality.sharpness for s in self.cohort.summaries.values() if s.quality
                    ),
                )
            )
        else:
            notes.append(
                "The labels do not show that the model works on these slides, so slides unlike "
                "the training slides stay uncertain. Add labels of several grades."
            )
        return unchanged, replace(selected, state=state)

    def _fine_tune(self) -> Candidate:
        paths = tuple(self.cohort.feature_paths[label.slide_id] for label in self.labels)
        run = train_method(
            None,
            LabelTable(None, [replace(label, fold=None) for label in self.labels], []),
            self.output_directory / FINE_TUNING_DIRECTORY,
            replace(
                self.config,
                slides=(),
                features=paths,
                extraction=replace(self.config.extraction, encoder=None, regions=None),
                training=replace(self.config.training, overwrite=True),
            ),
        )
        probabilities = {grade.slide_id: grade.probabilities for grade in run.grades}
        return Candidate(
            name="fine-tuning",
            state=ModelState(read_model_info(run.model), dict(read_model_tensors(run.model))),
            probabilities=np.array([probabilities[label.slide_id] for label in self.labels]),
        )

    def _write_evaluation(
        self,
        unchanged: Candidate,
        selected: Candidate,
        notes: list[str],
        provenance: dict[str, Any],
    ) -> dict[str, Any]:
        parent = compute_metrics(
            self.labels, self._build_grades(unchanged), seed=self.config.split.seed
        )
        outcome = (
            "No adaptation beat the parent, so its grades are kept."
            if selected.name == unchanged.name
            else f"Adapted by {selected.name}, which was selected on these slides."
        )
        notes.append(
            f"{outcome} On the same slides, the parent model has QWK {format_number(parent.qwk)} "
            f"and accuracy {format_number(parent.accuracy)}."
        )
        grades = self._build_grades(selected)
        columns = GRADE_COLUMNS[: GRADE_COLUMNS.index("grade_set")]
        write_csv(self.output_directory / "predictions.csv", columns, (g.to_row() for g in grades))
        _, metrics = write_evaluation(
            self.output_directory,
            self.labels,
            grades,
            title="Adapted model, on held-out local slides",
            config=self.config.evaluation,
            notes=notes,
            provenance=provenance,
            extra_metrics={"adaptation": selected.name, "parent": parent.to_json()},
            synthetic=self.parent.info.synthetic,
        )
        return metrics

    def _build_grades(self, candidate: Candidate) -> list[SlideGrade]:
        return [
            SlideGrade(label.slide_id, "ok", isup_grade=decide_grade(row), probabilities=tuple(row))
            for label, row in zip(self.labels, candidate.probabilities.tolist(), strict=True)
        ]

    def _write_model(
        self, state: ModelState, metrics: dict[str, Any], provenance: dict[str, Any]
    ) -> None:
        update: dict[str, object] = {"run": self.digest, "provenance": provenance}
        if "parent" in metrics:
            digests = {self.cohort.content_digests[label.slide_id] for label in self.labels}
            update |= {
                "training_slides": tuple(sorted(digests.union(state.info.training_slides))),
                "validation": {name: metrics[name] for name in HEADLINE_METRICS},
                "split": f"Adapted and validated on {len(self.labels):,} local slides.",
            }
        path = self.output_directory / MODEL_FILE_NAME
        write_model(path, state.info.model_copy(update=update), state.parts)

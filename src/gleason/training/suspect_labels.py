"""Labels that the out-of-fold predictions contradict."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gleason.cohort.labels import Label
from gleason.files import write_csv
from gleason.results import SlideGrade

COLUMNS = ("slide_id", "rank", "label_grade", "predicted_grade", "label_probability")


def write_suspect_labels(
    path: Path, labels: Sequence[Label], grades: Mapping[str, SlideGrade]
) -> None:
    """Write a row for each label that differs from its prediction, least probable label first.

    Args:
        path: The CSV file to write.
        labels: The cohort's labels.
        grades: Out-of-fold grades by slide id. Slides without one are skipped.

    Raises:
        OutputError: The file cannot be written.
    """
    suspects = sorted(
        (grade.probabilities[label.grade], label.slide_id, label.grade, grade.isup_grade)
        for label in labels
        if (grade := grades.get(label.slide_id)) and grade.isup_grade not in (None, label.grade)
    )
    rows = (
        dict(zip(COLUMNS, (slide_id, rank, label, predicted, round(probability, 6)), strict=True))
        for rank, (probability, slide_id, label, predicted) in enumerate(suspects, 1)
    )
    write_csv(path, COLUMNS, rows)

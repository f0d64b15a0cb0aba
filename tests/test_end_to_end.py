"""The default method, from slides to the measurements in grades.csv."""

import pytest

import gleason
from gleason.grades import GleasonScore
from gleason.slides.synthetic import draw_biopsy
from tests.helpers.cohorts import read_rows, require_published_encoder


@pytest.mark.slow
@pytest.mark.network
def test_default_method_measures_new_slides(synthetic_cohort, tmp_path):
    require_published_encoder("resnet50")
    run = gleason.train(
        synthetic_cohort / "labels.csv",
        slides=synthetic_cohort / "slides",
        folds=2,
        out=tmp_path / "run",
    )
    scores = {"benign": GleasonScore(0, 0), "high": GleasonScore(5, 5), "low": GleasonScore(3, 3)}
    for seed, (slide_id, score) in enumerate(scores.items(), 100):
        draw_biopsy(tmp_path / "new" / f"{slide_id}.tiff", score, seed, length_mm=1.5)

    gleason.grade(tmp_path / "new", model=run.model, out=tmp_path / "graded")

    benign, high, low = rows = read_rows(tmp_path / "graded" / "grades.csv")
    assert [row["isup_grade"] for row in rows] == ["0", "5", "1"]
    assert [row["gleason_score"] for row in rows] == ["0+0", "5+5", "3+3"]
    assert [float(row["tissue_mm"]) for row in rows] == pytest.approx([1.5] * 3, abs=0.15)
    assert float(benign["tumour_mm"]) == float(benign["tumour_percent"]) == 0
    # The drawn tumour covers 60% to 85% of the core; one tile is 9% of its length.
    for row, pattern in ((low, 3), (high, 5)):
        assert 50 < float(row["tumour_percent"]) < 97
        assert float(row[f"pattern{pattern}_mm2"]) == pytest.approx(0.33, abs=0.12)

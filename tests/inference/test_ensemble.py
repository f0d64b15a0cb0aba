from dataclasses import replace

import numpy as np
import pytest

from gleason.errors import SlideError
from gleason.features.io.loading import read_tiles
from tests.helpers.cohorts import load_test_ensemble, read_rows, train_on_bags, write_rows


def train_on_grades(bags, output_directory, grades):
    rows = [row for row in read_rows(bags / "labels.csv") if int(row["isup_grade"]) in grades]
    write_rows(bags / "labels.csv", rows)
    run = train_on_bags(bags, output_directory, epochs=8, recipe={"learning_rate": 3e-3})
    return load_test_ensemble(run.model)


@pytest.mark.parametrize(("grades", "clears_benign"), [((0, 1), False), ((0, 1, 4), True)])
def test_ensemble_sends_results_to_review_if_model_lacks_grades(
    bags, tmp_path, grades, clears_benign, caplog
):
    ensemble = train_on_grades(bags, tmp_path, grades)
    benign, cancer = (
        ensemble.grade(name, read_tiles(bags / "bags" / f"{name}.npy"), "")[0]
        for name in ("s00", "s01")
    )
    assert (benign.isup_grade, cancer.isup_grade) == (0, 1)
    assert "no training slide was" in benign.message
    assert "no training slide was" in caplog.text
    assert "no training slide was" in "".join(cancer.review_reasons)
    assert ("no training slide was" in "".join(benign.review_reasons)) != clears_benign


def test_ensemble_gives_every_grade_to_out_of_distribution_slide(bags, tmp_path):
    ensemble = train_on_grades(bags, tmp_path, range(6))
    tiles = read_tiles(bags / "bags" / "s00.npy")
    shifted = replace(tiles, values=tiles.values + np.float32(9) * (np.arange(16) > 7))
    grade, _ = ensemble.grade("s00", shifted, "")
    assert (grade.verdict, grade.grade_set, grade.review) == ("uncertain", tuple(range(6)), True)
    assert ensemble.grade("s00", tiles, "")[0].verdict == "benign"


def test_ensemble_rejects_stored_features_of_another_stain(golden_directory):
    tiles = read_tiles(golden_directory / "features" / "new0.h5")
    quality = replace(tiles.quality, looks_like_he=False)
    tiles = replace(tiles, record=tiles.record.model_copy(update={"quality": quality}))
    ensemble = load_test_ensemble(golden_directory / "models" / "linear.safetensors")
    with pytest.raises(SlideError, match="not H&E"):
        ensemble.grade("new0", tiles, "")

import shutil

import numpy as np
import pytest

import gleason
from gleason.errors import ModelError
from gleason.reports.paths import get_slide_directory
from gleason.slides.pyramid import write_pyramid
from gleason.slides.synthetic import draw_biopsy
from tests.features.io.test_loading import write_h5
from tests.helpers.cohorts import (
    SYNTHETIC_SCORES,
    read_rows,
    save_encoder,
    train_on_bags,
    write_bags,
    write_rows,
)

pytestmark = pytest.mark.slow

MARKUP_ID = "=1+1 <img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def graded(synthetic_cohort, synthetic_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("graded")
    slides = directory / "slides"
    draw_biopsy(slides / f"{MARKUP_ID}.tiff", SYNTHETIC_SCORES[2], 99, length_mm=0.6)
    shutil.copy(synthetic_cohort / "slides" / "core03.tiff", slides / "renamed.tiff")
    write_pyramid(slides / "blank.tiff", np.full((600, 600, 3), 245, np.uint8), 0.5)
    (slides / "broken.svs").write_bytes(b"not a slide")
    cases = {MARKUP_ID: "A", "renamed": "A", "blank": "../B", "broken": "../B"}
    rows = [{"slide_id": slide, "case_id": case, "isup_grade": 1} for slide, case in cases.items()]
    table = write_rows(directory / "cases.csv", rows)
    grades = gleason.grade(slides, model=synthetic_run.model, out=directory / "out", table=table)
    return directory / "out", {grade.slide_id: grade for grade in grades}


def test_grade_never_reports_ungraded_slide_as_benign(graded):
    rows = {row["slide_id"]: row for row in read_rows(graded[0] / "grades.csv")}
    results = [
        (rows[s]["status"], rows[s]["isup_grade"], rows[s]["p0"]) for s in ("blank", "broken")
    ]
    assert results == [("no_tissue", "", ""), ("failed", "", "")]
    cases = {row["case_id"]: row for row in read_rows(graded[0] / "cases.csv")}
    assert cases["../B"]["isup_grade"] == "" != cases["A"]["isup_grade"]


def test_grade_reports_training_slides_and_model_caveats(graded):
    out, grades = graded
    assert "trained on this slide" in grades["renamed"].message
    assert "trained on this slide" not in grades[MARKUP_ID].message
    assert "no training slide was grade group 2" in grades[MARKUP_ID].message
    assert (out / get_slide_directory("renamed") / "heatmap-attention.jpg").exists()


def test_grade_escapes_id_reversibly(graded):
    out = graded[0]
    assert read_rows(out / "grades.csv")[0]["slide_id"] == f"'{MARKUP_ID}"
    assert not [page for page in out.rglob("*.html") if "<img src=x" in page.read_text()]
    result = gleason.evaluate(out / "grades.csv", labels=out.parent / "cases.csv", out=out / "e")
    assert (result.assessment.graded, set(result.assessment.ungraded)) == (1, {"blank", "broken"})


def test_grade_accepts_matching_features_and_rejects_other_encoder(graded, synthetic_run, tmp_path):
    out, grades = graded
    other = str(save_encoder(tmp_path / "encoder", seed=1))
    gleason.extract(out.parent / "slides" / "renamed.tiff", out=tmp_path / "other", encoder=other)
    inputs = [(tmp_path / "other" / "renamed.h5").rename(tmp_path / "other.h5"), out / "features"]
    regraded = {
        g.slide_id: g for g in gleason.grade(inputs, model=synthetic_run.model, out=tmp_path / "a")
    }
    assert regraded["renamed"].probabilities == pytest.approx(
        grades["renamed"].probabilities, abs=1e-6
    )
    assert (regraded["other"].status, regraded["blank"].status) == ("failed", "no_tissue")
    assert "encoder: expected" in regraded["other"].message
    with pytest.raises(ModelError, match="encoder: expected"):
        gleason.grade(out.parent / "slides", model=synthetic_run.model, out=tmp_path, encoder=other)


def test_grade_with_bag_model_draws_no_heatmap_and_rejects_slides(bags, synthetic_cohort, tmp_path):
    model = train_on_bags(bags, tmp_path / "run", method="abmil").model
    (grade,) = gleason.grade(bags / "bags" / "s01.npy", model=model, out=tmp_path / "out")
    assert "only the dimension" in grade.message
    assert not list((tmp_path / "out").rglob("heatmap*"))
    with pytest.raises(ModelError, match="cannot extract from a slide"):
        gleason.grade(synthetic_cohort / "slides", model=model, out=tmp_path / "out")


def test_grade_exports_no_geojson_for_micron_coordinates(bags, tmp_path):
    attributes = {
        "extractor": "ctranspath",
        "unit": "um",
        "tile_size_um": 256.0,
        "tile_size_px": 224,
    }
    for path in (bags / "bags").iterdir():
        features = np.load(path)
        coords = 256.0 * np.stack([np.arange(len(features)), np.zeros(len(features))], 1)
        write_h5(bags / "stamp" / f"{path.stem}.h5", attributes, feats=features, coords=coords)
    model = train_on_bags(bags, tmp_path / "run", method="abmil", features=bags / "stamp").model
    gleason.grade(bags / "stamp" / "s01.h5", model=model, out=tmp_path / "out")
    assert list((tmp_path / "out").rglob("heatmap*"))
    assert not list((tmp_path / "out").rglob("*.geojson"))


def test_grade_and_evaluate_accept_output_directories(bags, tmp_path):
    train_on_bags(bags, tmp_path / "run")
    new = write_bags(tmp_path / "new", seed=1)
    gleason.grade(new / "bags", model=tmp_path / "run", out=tmp_path / "graded")
    result = gleason.evaluate(tmp_path / "graded", labels=new / "labels.csv", out=tmp_path / "e")
    assert result.assessment.graded == 36

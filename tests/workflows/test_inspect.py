import shutil

import pytest
import tifffile

import gleason
from gleason.errors import OutputError
from tests.helpers.artefacts import restain_image
from tests.helpers.cohorts import read_rows, write_rows
from tests.helpers.dicom import write_dicom
from tests.helpers.images import draw_core, make_feature, make_ring, write_geojson, write_test_slide


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_inspect_matches_slides_against_label_table(synthetic_cohort, tmp_path, caplog):
    for name in ("core00.tiff", "core01.tiff"):
        shutil.copy(synthetic_cohort / "slides" / name, tmp_path)
    rows = [{"slide_id": slide_id, "isup_grade": 1} for slide_id in ("core00", "missing")]
    labels = write_rows(tmp_path / "labels.csv", rows)
    summaries = gleason.inspect(tmp_path, out=tmp_path / "out", labels=labels)
    assert [(each.slide_id, each.status, each.message, each.mpp) for each in summaries] == [
        ("core00", "ok", "", 0.5),
        ("core01", "ok", "", 0.5),
    ]
    assert (tmp_path / "out" / "overlays" / "core01.jpg").exists()
    for text in (caplog.text, (tmp_path / "out" / "report.html").read_text()):
        assert "1 row without a slide: missing" in text
        assert "1 slide without a row: core01" in text
    # The overlays of the first run are now inside the input directory.
    assert gleason.inspect(tmp_path, out=tmp_path / "second") == summaries
    assert gleason.inspect(tmp_path, out=tmp_path / "out") == summaries


def test_inspect_finds_same_tissue_in_dicom_copy(synthetic_cohort, tmp_path):
    original = synthetic_cohort / "slides" / "core00.tiff"
    (tmp_path / "series").mkdir()
    write_dicom(tmp_path / "series" / "level0.dcm", tifffile.imread(original), 0.5)
    tiff, dicom = gleason.inspect([original, tmp_path / "series"], out=tmp_path / "out")
    assert (dicom.slide_id, dicom.mpp) == ("series", 0.5)
    assert dicom.quality.tissue_mm2 == pytest.approx(tiff.quality.tissue_mm2, rel=0.03)


@pytest.mark.parametrize("name", ["slides.csv", "report.html", "overlays/slide.jpg"])
def test_inspect_refuses_to_replace_users_file(tmp_path, name):
    slide = write_test_slide(tmp_path, draw_core())
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("slide_id,isup_grade\nslide,1\n")
    options = {"labels": tmp_path / name} if name == "slides.csv" else {}
    before = read_files(tmp_path)
    with pytest.raises(OutputError, match=name.split("/")[0]):
        gleason.inspect(slide, out=tmp_path, **options)
    assert read_files(tmp_path) == before


def test_inspect_keeps_earlier_results_when_every_slide_fails(tmp_path):
    slide, output_directory = write_test_slide(tmp_path, draw_core()), tmp_path / "out"
    gleason.inspect(slide, out=output_directory)
    before = read_files(output_directory)
    [summary] = gleason.inspect(slide, out=output_directory, slide_mpp=4)
    assert (summary.status, read_files(output_directory)) == ("failed", before)


def test_inspect_fails_immunostain_and_removes_its_stale_overlay(tmp_path):
    slide, output_directory = write_test_slide(tmp_path, draw_core()), tmp_path / "out"
    slides = [shutil.copy(slide, tmp_path / "other.tiff"), slide]
    gleason.inspect(slides, out=output_directory)
    write_test_slide(tmp_path, restain_image(draw_core(), (165, 135, 195)))
    gleason.inspect(slides, out=output_directory)
    other, immunostain = read_rows(output_directory / "slides.csv")
    assert (other["status"], immunostain["status"]) == ("ok", "failed")
    assert "the stain is not H&E" in immunostain["message"]
    assert [path.name for path in (output_directory / "overlays").iterdir()] == ["other.jpg"]


def test_inspect_reports_slide_without_region_file(tmp_path):
    slide = write_test_slide(tmp_path, draw_core())
    region = write_geojson(tmp_path / "other.geojson", make_feature(make_ring(0, 0, 9, 9)))
    [summary] = gleason.inspect(slide, out=tmp_path / "out", regions=region)
    assert "--regions has no file for this slide" in summary.message

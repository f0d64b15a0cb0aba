import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import tifffile
from typer.testing import CliRunner

import gleason
from gleason.cli.app import app
from gleason.errors import OutputError, SettingsError
from gleason.quality import Quality
from gleason.reports.exports.dicom.segmentation import build_segmentation, trace_segments
from gleason.reports.exports.dicom.source import SourceImage, read_volume_headers
from gleason.reports.figures.tissue import SlideView
from gleason.results import Measurements, SlideGrade, TileMaps
from gleason.slides.discovery import find_slides
from gleason.slides.opening import open_slide
from gleason.slides.scene import Scene
from tests.helpers.cohorts import read_rows
from tests.helpers.dicom import build_clinical_header, list_validation_errors, write_dicom
from tests.helpers.graded import (
    AWKWARD_IDS,
    make_grade,
    make_pattern_maps,
    make_slide_view,
    write_small_slide,
)
from tests.helpers.results import commit_results, run_jobs_in_process, snapshot_tree

MPP = 0.5
# The tissue is three tiles in a row, off the image's centre. The last tile is pattern 4.
IMAGE = np.full((700, 1300, 3), 255, np.uint8)
IMAGE[64:320, 128:896] = 225, 160, 200
TILES = [(128, 64), (384, 64), (640, 64)]
PATTERN_BOX = 640, 64, 896, 320
MAPS = make_pattern_maps(TILES, [0, 0, 2])
CANCER = make_grade(
    "core",
    3,
    gleason_score="4+3",
    review_reasons=("the grade set is wide",),
    measurements=Measurements(tumour_percent=33.3, pattern4_percent=80, tumour_mm=0.128),
    quality=Quality(0.049),
)
BENIGN_CODE, CANCER_CODE, PATTERN4_CODE = "30807003", "1187332001", "369773008"


def write_slide(path, **header):
    path.parent.mkdir(parents=True, exist_ok=True)
    return make_slide_view(write_dicom(path, IMAGE, MPP, **build_clinical_header(**header)))


def export_slide(directory, grade=CANCER, maps=MAPS, **header):
    view = write_slide(directory / "slides" / "core.dcm", **header)
    commit_results(directory / "graded", [(grade, maps, view)])
    return export_again(directory)


def export_again(directory):
    [result] = gleason.export(directory / "graded", out=directory / "out")
    return result


def save_readings(directory, *rows):
    text = "\n".join(["slide_id,isup_grade,reader", *rows])
    (directory / "graded" / "corrections.csv").write_text(text, "utf-8")


def read_groups(path):
    groups = highdicom.sr.srread(path).content.get_image_measurement_groups()
    return {group.tracking_identifier: group for group in groups}


def get_quantities(group):
    return {item.name.value: item.value for item in group.get_measurements()}


def get_texts(group):
    return [item.TextValue for item in group[0].ContentSequence if item.ValueType == "TEXT"]


def get_segment_codes(path):
    segments = highdicom.seg.segread(path).SegmentSequence
    return {s.SegmentLabel: s.SegmentedPropertyTypeCodeSequence[0].CodeValue for s in segments}


def locate_segment(path, label, source_path):
    """Return the (N, 2) x, y of a segment's pixels in the source, through slide coordinates."""
    segmentation, source = highdicom.seg.segread(path), pydicom.dcmread(source_path)
    numbers = segmentation.get_segment_numbers(segment_label=label)
    rows, columns, _ = np.nonzero(segmentation.get_total_pixel_matrix(segment_numbers=numbers))
    to_slide = highdicom.spatial.ImageToReferenceTransformer.for_image(
        segmentation, for_total_pixel_matrix=True
    )
    to_source = highdicom.spatial.ReferenceToImageTransformer.for_image(
        source, for_total_pixel_matrix=True, drop_slice_coord=True
    )
    assert segmentation.FrameOfReferenceUID == source.FrameOfReferenceUID
    return to_source(to_slide(np.column_stack([columns, rows]) + 0.5))


def assert_covers_box(points, box):
    assert [*points.min(0), *points.max(0)] == pytest.approx(box, abs=20)
    assert points.mean(0) == pytest.approx(np.reshape(box, (2, 2)).mean(0), abs=8)


def assert_valid(result):
    for path in (result.report, *result.segmentations):
        assert list_validation_errors(path) == []


def test_export_writes_model_and_reader_results_into_source_study(tmp_path):
    export_slide(tmp_path)
    save_readings(tmp_path, "core,2,Dr Żak")
    result = export_again(tmp_path)

    assert read_rows(tmp_path / "out" / "exports.csv") == [
        {
            "slide_id": "core",
            "status": "ok",
            "message": "",
            "report": "dicom/core/report.dcm",
            "segmentations": "dicom/core/segmentation.dcm",
        }
    ]
    report = highdicom.sr.srread(result.report)
    segmentation = highdicom.seg.segread(result.segmentations[0])
    for dataset in (report, segmentation):
        assert (dataset.StudyInstanceUID, dataset.PatientID) == ("1.2.3", "P-90210")
        assert dataset.PatientName == "Müller^Jürgen"
        assert dataset.StudyDescription == "Prostatabiopsie, Übersicht"
        assert "For research use" in dataset.SeriesDescription
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")

    groups = read_groups(result.report)
    model, reader = groups["Model result"], groups["Reader result"]
    assert model.finding_type.value == reader.finding_type.value == CANCER_CODE
    assert get_quantities(model) == {
        "94734-1": 3,
        "TUMOUR_LENGTH": 0.128,
        "TUMOUR_PERCENT": 33.3,
        "PATTERN4_PERCENT": 80,
        "111047": 95,
        "TISSUE_AREA": 0.049,
    }
    assert [item.value.value for item in model.get_qualitative_evaluations()] == ["1279716004"]
    assert {"the grade set is wide", "For research use. Not a diagnosis."} < set(get_texts(model))
    assert get_quantities(reader) == {"94734-1": 2}
    assert reader[0].ContentSequence[-1].PersonName.family_name == "Dr Żak"
    region = report.content.get_volumetric_roi_measurement_groups()[1]
    assert region.finding_type.value == PATTERN4_CODE
    assert region.referenced_segment.referenced_sop_instance_uid == segmentation.SOPInstanceUID
    assert region.referenced_segment.referenced_segment_numbers == [2]
    assert_valid(result)


@pytest.mark.parametrize(
    ("origin", "orientation"),
    [
        ((20, 40), (0, -1, 0, -1, 0, 0)),
        ((0, 0), (1, 0, 0, 0, 1, 0)),
        ((23.5, 7.25), (-1, 0, 0, 0, -1, 0)),
        ((-3, 11), (0, 1, 0, -1, 0, 0)),
        ((5, 60), (0.6, 0.8, 0, 0.8, -0.6, 0)),
    ],
)
def test_export_segments_lie_on_tissue_in_slide_coordinates(tmp_path, origin, orientation):
    [path] = export_slide(tmp_path, origin=origin, orientation=orientation).segmentations
    source_path = tmp_path / "slides" / "core.dcm"
    assert_covers_box(locate_segment(path, "Pattern 4", source_path), PATTERN_BOX)
    tissue = locate_segment(path, "Analysed tissue", source_path)
    assert_covers_box(tissue, (128, 64, 896, 320))
    # A pixel is 8 source pixels wide, and the edges of the two grids coincide.
    np.testing.assert_allclose(tissue % 8, 4, atol=0.01)


def test_export_writes_one_segmentation_per_scene(tmp_path):
    slides = tmp_path / "core"
    write_slide(slides / "a.dcm", SeriesInstanceUID="1.2.5")
    write_dicom(
        slides / "b.dcm",
        np.pad(IMAGE, [(0, 300), (0, 0), (0, 0)], constant_values=255),
        MPP,
        **build_clinical_header(origin=(5, 10), SeriesInstanceUID="1.2.5"),
    )
    [source] = find_slides([slides])
    with open_slide(source) as slide:
        overview = slide.read(0, 0, 4896, 1008, (306, 63))
        view = SlideView(overview, 16, MPP, slide.scenes, source)
    coords = [(scene.x + x, scene.y + y) for scene in view.scenes for x, y in TILES]
    columns = [c for scene in view.scenes for c in ([0, 0, 2] if scene.height > 700 else [1, 0, 0])]
    commit_results(tmp_path / "graded", [(CANCER, make_pattern_maps(coords, columns), view)])
    result = export_again(tmp_path)
    by_label = {list(get_segment_codes(path))[-1]: path for path in result.segmentations}
    first = locate_segment(by_label["Pattern 3"], "Pattern 3", slides / "a.dcm")
    assert_covers_box(first, (128, 64, 384, 320))
    second = locate_segment(by_label["Pattern 4"], "Pattern 4", slides / "b.dcm")
    assert_covers_box(second, PATTERN_BOX)
    assert_valid(result)


@pytest.mark.parametrize(
    ("grade", "finding", "segmentation_count"),
    [
        (make_grade("core", 0, out_of_distribution=True), "280416009", 1),
        (replace(CANCER, out_of_distribution=True), "280416009", 1),
        (SlideGrade("core", "failed", "the stain is not H&E"), "373121007", 0),
        (SlideGrade.create_no_tissue("core", None), "373121007", 0),
    ],
)
def test_export_gives_no_grade_to_uncertain_or_ungraded_slide(
    tmp_path, grade, finding, segmentation_count
):
    result = export_slide(tmp_path, grade)
    model = read_groups(result.report)["Model result"]
    assert model.finding_type.value == finding
    assert set(get_quantities(model)) <= {"TISSUE_AREA"}
    assert not model.get_qualitative_evaluations()
    assert BENIGN_CODE.encode() not in result.report.read_bytes()
    assert any((grade.message or "unlike the training") in text for text in get_texts(model))
    assert len(result.segmentations) == segmentation_count
    for path in result.segmentations:
        assert get_segment_codes(path)["Uncertain: pattern 4"] == "UNCERTAIN_REGION"
    assert_valid(result)


def test_export_gives_no_benign_result_in_shifted_directory(tmp_path):
    view = write_slide(tmp_path / "core.dcm")
    others = [(make_grade(f"s{i}", 0, out_of_distribution=True), None, None) for i in range(20)]
    commit_results(tmp_path / "graded", [(make_grade("core", 0), None, view), *others])
    result = gleason.export(tmp_path / "graded", out=tmp_path / "out")[0]
    assert read_groups(result.report)["Model result"].finding_type.value == "280416009"


def test_export_marks_small_foci_and_unassessed_tissue_of_benign_slide(tmp_path):
    maps = replace(
        MAPS,
        excluded=np.array([False, False, True]),
        unassessed_regions=np.array([(0, 400, 200, 100, 2)], np.int32),
    )
    result = export_slide(tmp_path, make_grade("core", 0, gleason_score="0+0"), maps)
    model = read_groups(result.report)["Model result"]
    assert (model.finding_type.value, get_quantities(model)) == (BENIGN_CODE, {"111047": 25})
    assert get_segment_codes(result.segmentations[0]) == {
        "Analysed tissue": "85756007",
        "Pattern 4 (small focus, not counted)": "SMALL_FOCUS",
        "Not assessed (hidden by ink)": "NOT_ASSESSED",
    }
    assert_valid(result)


def test_export_does_not_present_attention_as_cancer(tmp_path):
    attention = np.arange(48, dtype=np.float32).reshape(3, 4, 4)
    result = export_slide(tmp_path, maps=TileMaps(np.array(TILES), 256, {"attention": attention}))
    _, segment = pydicom.dcmread(result.segmentations[0]).SegmentSequence
    assert segment.SegmentLabel == "Not a map of cancer: high attention"
    assert segment.SegmentedPropertyCategoryCodeSequence[0].CodeMeaning == "Tissue"
    assert segment.SegmentedPropertyTypeCodeSequence[0].CodingSchemeDesignator == "99GLEASON"


def test_export_rerun_changes_nothing_until_a_result_changes(tmp_path):
    result = export_slide(tmp_path)
    before, graded = snapshot_tree(tmp_path / "out"), snapshot_tree(tmp_path / "graded")
    export_again(tmp_path)
    assert snapshot_tree(tmp_path / "out") == before
    assert snapshot_tree(tmp_path / "graded") == graded

    [copy] = gleason.export(tmp_path / "graded", out=tmp_path / "copy")
    for paths in ((result.report, copy.report), (*result.segmentations, *copy.segmentations)):
        assert len({pydicom.dcmread(path).SOPInstanceUID for path in paths}) == 1

    reports = [pydicom.dcmread(result.report)]
    for rows in (["core,0,Ann"], []):
        save_readings(tmp_path, *rows)
        reports.append(pydicom.dcmread(export_again(tmp_path).report))
        series = reports[-1].PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
        assert (
            series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == reports[-2].SOPInstanceUID
        )
    assert len({report.SOPInstanceUID for report in reports}) == 3
    assert len({report.SeriesInstanceUID for report in reports}) == 1
    after = snapshot_tree(tmp_path / "out")
    assert [name for name in after if after[name] != before[name]] == ["dicom/core/report.dcm"]
    export_again(tmp_path)
    assert snapshot_tree(tmp_path / "out") == after


def test_find_slides_ignores_exported_objects(tmp_path):
    result = export_slide(tmp_path)
    shutil.copytree(result.report.parent, tmp_path / "slides", dirs_exist_ok=True)
    [source] = find_slides([tmp_path / "slides", tmp_path / "out"])
    assert (source.slide_id, source.files) == ("slides", (tmp_path / "slides" / "core.dcm",))


def test_export_replaces_damaged_objects(tmp_path):
    result = export_slide(tmp_path)
    for path in (result.report, *result.segmentations):
        path.write_bytes(path.read_bytes()[:-500])
    assert_valid(export_again(tmp_path))


def test_export_reports_what_each_other_slide_lacks(tmp_path):
    names = "good", "changed", "moved", "damaged"
    views = {name: write_slide(tmp_path / name / "slide.dcm") for name in names}
    views["tiff"], views["features"] = write_small_slide(tmp_path / "a.tiff"), None
    slides = [(replace(CANCER, slide_id=name), MAPS, view) for name, view in views.items()]
    commit_results(tmp_path / "graded", slides)
    gleason.export(tmp_path / "graded", out=tmp_path / "out")
    write_slide(tmp_path / "changed" / "slide.dcm", PatientID="another patient")
    shutil.rmtree(tmp_path / "moved")
    (tmp_path / "graded" / "reports" / "slides" / "damaged" / "viewer.npz").unlink()
    (tmp_path / "out" / "dicom" / "moved" / "notes.txt").write_text("mine")

    arguments = ["export", f"{tmp_path}/graded", "--format", "dicom", "--out", f"{tmp_path}/out"]
    assert CliRunner().invoke(app, arguments).exit_code == 1
    rows = {row["slide_id"]: row for row in read_rows(tmp_path / "out" / "exports.csv")}
    assert rows.pop("good")["status"] == "ok"
    expected = {
        "changed": "has changed since it was graded",
        "damaged": "viewer.npz: is missing or damaged",
        "features": "not its features",
        "moved": "has moved",
        "tiff": "a .tiff file has no DICOM patient, study",
    }
    assert list(rows) == list(expected)
    for name, message in expected.items():
        assert message in rows[name]["message"]
        assert (rows[name]["status"], rows[name]["report"]) == ("failed", "")
    assert set(snapshot_tree(tmp_path / "out" / "dicom")) == {
        *("good", "good/report.dcm", "good/segmentation.dcm", "moved", "moved/notes.txt")
    }


def test_export_without_dicom_slides_exits_2_and_writes_nothing(tmp_path, golden_directory):
    arguments = ["export", str(golden_directory / "graded"), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, arguments)
    assert (result.exit_code, result.stdout) == (2, "Slides: 3 failed\n")
    assert not list(tmp_path.iterdir())


def test_export_rejects_bad_arguments_and_foreign_files(tmp_path, golden_directory, monkeypatch):
    graded = golden_directory / "graded"
    with pytest.raises(SettingsError, match="must be 'dicom'; got 'fhir'"):
        gleason.export(graded, format="fhir", out=tmp_path)
    with pytest.raises(SettingsError, match="holds no results"):
        gleason.export(tmp_path, out=tmp_path)
    write_slide(tmp_path / "dicom" / "slide.dcm")
    with pytest.raises(OutputError, match="not an output of `gleason export`"):
        gleason.export(graded, out=tmp_path)
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(SettingsError, match=r"\[dicom\]"):
        gleason.export(graded, out=tmp_path)


def test_export_module_imports_neither_highdicom_nor_torch():
    code = "import gleason, sys; gleason.export; assert not {'torch', 'highdicom'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_export_keeps_awkward_ids_and_reader_names_valid(tmp_path):
    view = write_slide(tmp_path / "core.dcm")
    slide_ids = sorted([*AWKWARD_IDS[-5:], "../x", "a\\b\tc", "前立腺\udcff"])
    commit_results(tmp_path / "graded", [(make_grade(i, 1), None, view) for i in slide_ids])
    save_readings(tmp_path, "../x,0,a\\b^c=" + "é" * 80, "../x,1,Ann", "con,0,")
    results = gleason.export(tmp_path / "graded", out=tmp_path / "out")
    assert len(list((tmp_path / "out" / "dicom").glob("*/report.dcm"))) == len(slide_ids)
    assert len({pydicom.dcmread(r.report).SOPInstanceUID for r in results}) == len(slide_ids)
    for result in results:
        assert_valid(result)


@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_export_names_assumed_attributes_without_their_values(tmp_path):
    header = {"PatientBirthDate": "2 Jan 1950", "PatientSex": "U", "ImageOrientationSlide": None}
    result = export_slide(tmp_path, **header)
    assert all(keyword in result.message for keyword in header)
    assert "1950" not in result.message
    assert_valid(result)


@pytest.mark.parametrize("keyword", ["StudyInstanceUID", "FrameOfReferenceUID"])
def test_export_names_missing_uid(tmp_path, keyword):
    result = export_slide(tmp_path, **{keyword: ""})
    assert result.status == "failed" and f"has no {keyword}" in result.message
    assert not (tmp_path / "out").exists()


def test_build_segmentation_bounds_memory_on_large_slide(tmp_path):
    width, height = 300_000, 100_000
    view = write_slide(tmp_path / "a.dcm")
    [header] = read_volume_headers(view.source, [])
    header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows = width, height
    scene = Scene(x=0, y=0, width=width, height=height)
    image = SourceImage(headers=[header], scene=scene, pixel_spacing=(0.00025, 0.00025))
    maps = make_pattern_maps([(299_000, 99_000), (298_488, 99_000)], [3, 1], side=512)
    segments = trace_segments(maps, out_of_distribution=False)
    build_segmentation(image, segments[:1], "model", "slide")  # Loads highdicom's tables.
    tracemalloc.start()
    try:
        segmentation = build_segmentation(image, segments, "model", "slide")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 150e6
    assert segmentation.SegmentSequence[-1].SegmentLabel == "Pattern 5"
    # The last frame's own position puts the tile's centre at (74.8, 24.8) mm from the origin.
    rows, columns = np.nonzero(segmentation.pixel_array[-1])
    to_slide = highdicom.spatial.PixelToReferenceTransformer.for_image(
        segmentation, frame_number=segmentation.NumberOfFrames
    )
    centre = to_slide(np.column_stack([columns, rows])).mean(0)[:2]
    assert centre == pytest.approx((20 - 99_256 * 0.00025, 40 - 299_256 * 0.00025), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("is_real", [False, True], ids=["drawn", "real"])
def test_export_after_grade_lies_on_stained_tissue(
    tmp_path, golden_directory, monkeypatch, request, is_real
):
    slides = tmp_path / "slides"
    if is_real:
        slides = request.getfixturevalue("real_data") / "formats" / "cmu_jpeg"
    else:
        slides.mkdir()
        pixels = tifffile.imread(golden_directory / "slides" / "new2.tiff")
        write_dicom(slides / "a.dcm", pixels, MPP, **build_clinical_header())
    run_jobs_in_process(monkeypatch)
    model, encoder = (
        golden_directory / "models/pattern-mil.safetensors",
        golden_directory / "encoder",
    )
    gleason.grade(slides, model=model, encoder=str(encoder), out=tmp_path / "graded")
    result = export_again(tmp_path)

    view = make_slide_view(max(slides.iterdir(), key=lambda path: path.stat().st_size))
    mask = highdicom.seg.segread(result.segmentations[0]).get_total_pixel_matrix()[..., 0] > 0
    is_stained = view.overview[..., 1] < 200  # The overview has half the mask's resolution.
    is_marked = mask[::2, ::2][: len(is_stained), : is_stained.shape[1]]
    assert (is_marked & is_stained).sum() / (is_marked | is_stained).sum() > 0.7
    assert_valid(result)

import json
from dataclasses import replace
from pathlib import Path

import pytest

import gleason
from gleason.cohort.labels import SlideMetadata
from gleason.grading.batch_shift import detect_batch_shift
from gleason.grading.job import GradingJob
from gleason.reports.paths import get_case_report_path, get_slide_directory
from gleason.results import BATCH_SHIFT_REASON, Measurements, SlideGrade
from gleason.viewer.graded_directory import GradedDirectory
from tests.helpers.cohorts import read_rows
from tests.helpers.graded import make_grade
from tests.helpers.results import commit_results, run_jobs_in_process

GOLDEN = Path(__file__).parents[1] / "golden"
MODEL = GOLDEN / "models" / "pattern-mil.safetensors"


@pytest.mark.parametrize(
    ("flagged_count", "graded_count", "expected"),
    [(5, 5, False), (3, 6, True), (2, 6, False), (3, 7, False), (4, 7, True)],
)
def test_detect_batch_shift_counts_only_graded_slides(flagged_count, graded_count, expected):
    grades = [
        make_grade("a", 0, out_of_distribution=index < flagged_count)
        for index in range(graded_count)
    ]
    assert detect_batch_shift([*grades, SlideGrade("b", "failed")]) is expected


def test_shift_reaches_earlier_slides_and_reverts(tmp_path):
    def add_slides(*slide_ids, **details):
        slides = [(make_grade(key, 2, **details), None, None) for key in slide_ids]
        commit_results(tmp_path, slides, {"a": SlideMetadata(case="case")})

    def read_verdicts():
        listed = GradedDirectory(tmp_path).get_worklist().grades["a"].verdict
        row, case = read_rows(tmp_path / "grades.csv")[0], read_rows(tmp_path / "cases.csv")[0]
        return listed, row["verdict"], case["status"]

    pages = [tmp_path / get_slide_directory("a") / "report.html"]
    pages.append(tmp_path / get_case_report_path("case"))
    add_slides("a", "b", "c", measurements=Measurements(tumour_percent=41))
    original_pages = [page.read_text() for page in pages]
    add_slides("x", "y", "z", out_of_distribution=True)
    assert read_verdicts() == ("uncertain", "uncertain", "uncertain")
    assert (tmp_path / "report.html").read_text().count("gleason adapt") == 1
    for page, original in zip(pages, original_pages, strict=True):
        assert "<strong>41%" in original and "<strong>41%" not in page.read_text()
        assert "<strong>Uncertain" in page.read_text()

    add_slides("d")
    assert read_verdicts() == ("cancer", "cancer", "ok")
    assert [page.read_text() for page in pages] == original_pages
    assert "gleason adapt" not in (tmp_path / "report.html").read_text()


def test_grade_warns_once_and_does_not_depend_on_batches(tmp_path, monkeypatch, caplog):
    predict_grade = GradingJob._predict_grade

    def flag_odd_slides(job, *arguments):
        grade, _ = predict_grade(job, *arguments)
        is_odd = int(job.slide_id) % 2 == 1
        return replace(grade, review_reasons=(), out_of_distribution=is_odd), None

    run_jobs_in_process(monkeypatch)
    monkeypatch.setattr(GradingJob, "_predict_grade", flag_odd_slides)
    inputs = [tmp_path / f"{index}.h5" for index in range(6)]
    for path in inputs:
        path.symlink_to(GOLDEN / "features" / "new1.h5")
    grades = gleason.grade(inputs, model=MODEL, out=tmp_path / "one")
    assert {(grade.verdict, grade.review_reasons[0]) for grade in grades} == {
        ("uncertain", BATCH_SHIFT_REASON)
    }
    assert caplog.text.count("gleason adapt") == 1
    for batch in (inputs[3:], inputs[:3]):
        gleason.grade(batch, model=MODEL, out=tmp_path / "two")
    assert read_rows(tmp_path / "one" / "grades.csv") == read_rows(tmp_path / "two" / "grades.csv")


def test_provenance_changes_only_when_slides_are_graded(tmp_path, monkeypatch):
    run_jobs_in_process(monkeypatch)
    first, second = (GOLDEN / "features" / name for name in ("new0.h5", "new1.h5"))
    path = tmp_path / "provenance.json"
    gleason.grade(first, model=MODEL, out=tmp_path)
    modified = path.stat().st_mtime_ns
    gleason.grade(first, model=MODEL, out=tmp_path, device="cpu")
    assert path.stat().st_mtime_ns == modified
    gleason.grade(second, model=MODEL, out=tmp_path, device="cpu")
    provenance = json.loads(path.read_text())
    runs = [*provenance["earlier_runs"], provenance]
    assert [run["options"]["extraction"]["device"] for run in runs] == ["auto", "cpu"]
    assert provenance["model"]["digest"] == "e90c3087d545a8a7"
    assert provenance["version"] == gleason.__version__
    assert provenance["options"]["specimen"] == "biopsy"

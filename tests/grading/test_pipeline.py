"""A results directory over several runs of `grade`."""

import itertools
import json
import random
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import gleason
from gleason.cohort.labels import read_labels
from gleason.errors import OutputError, SettingsError, TableError
from gleason.grading.job import GradingJob
from gleason.grading.readings import ReadingChange
from gleason.reports.paths import get_case_report_path, get_slide_directory
from gleason.viewer.graded_directory import GradedDirectory
from tests.helpers.cohorts import read_rows, train_on_bags, write_bags, write_rows
from tests.helpers.results import run_jobs_in_process, snapshot_tree

GOLDEN = Path(__file__).parents[1] / "golden"
GOLDEN_MODEL = GOLDEN / "models" / "pattern-mil.safetensors"
GOLDEN_OPTIONS = {"model": GOLDEN_MODEL, "encoder": str(GOLDEN / "encoder")}


@pytest.fixture(autouse=True)
def in_process_jobs(monkeypatch):
    run_jobs_in_process(monkeypatch)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Bags in which slide `sNN` has grade NN mod 6, and two models, `run` and `other-run`."""
    directory = write_bags(tmp_path_factory.mktemp("cohort"), count=60)
    with pytest.MonkeyPatch.context() as monkeypatch:
        run_jobs_in_process(monkeypatch)
        train_on_bags(directory, directory / "run", method="linear")
        train_on_bags(directory, directory / "other-run", method="linear", seed=1)
    return directory


@pytest.fixture
def lab(tmp_path):
    return tmp_path / "lab"


@pytest.fixture
def grade_batch(cohort, lab, tmp_path):
    """Grade bags, given by id or path, into `lab`. `cases` becomes the table."""

    def grade(*bags, cases=None, **options):
        if cases:
            rows = [{"slide_id": slide_id, "case_id": case} for slide_id, case in cases.items()]
            options["table"] = write_rows(tmp_path / "table.csv", rows)
        inputs = [cohort / "bags" / f"{bag}.npy" if isinstance(bag, str) else bag for bag in bags]
        return gleason.grade(inputs, **{"model": cohort / "run", "out": lab} | options)

    return grade


@pytest.fixture
def unscaled_slide(tmp_path):
    """The golden biopsy, at 0.5 um per pixel, in a file that gives no scale."""
    path = tmp_path / "core.tiff"
    tifffile.imwrite(path, tifffile.imread(GOLDEN / "slides" / "new2.tiff"), tile=(256, 256))
    return path


def read_column(path, column):
    return {next(iter(row.values())): row[column] for row in read_rows(path)}


def save_reading(directory, slide_id, grade):
    graded = GradedDirectory(directory)
    graded.change_reading(slide_id, ReadingChange(action="save", isup_grade=grade))
    graded.close()


def read_training_labels(directory):
    labels = read_labels(directory / "corrections.csv").labels
    return {label.slide_id: label.grade for label in labels}


def write_wrong_width_bag(path):
    np.save(path, np.ones((4, 7), np.float32))
    return path


def test_grade_merges_second_batch_into_cases(grade_batch, lab):
    grade_batch("s05", "s02", cases={"s05": "A", "s02": "B"})
    returned = grade_batch("s00", cases={"s00": "A"})
    assert [grade.slide_id for grade in returned] == ["s00"]
    assert read_column(lab / "grades.csv", "isup_grade") == {"s00": "0", "s02": "2", "s05": "5"}
    assert read_column(lab / "cases.csv", "isup_grade") == {"A": "5", "B": "2"}
    assert read_column(lab / "cases.csv", "total_slides") == {"A": "2", "B": "1"}
    assert "s00" in (lab / get_case_report_path("A")).read_text()
    assert (lab / get_case_report_path("B")).exists()
    assert list(GradedDirectory(lab).get_worklist().grades) == ["s00", "s05", "s02"]


def test_grade_remembers_cases_and_absent_slides(grade_batch, lab):
    grade_batch("s00", cases={"s00": "A", "s04": "A"})
    assert read_column(lab / "cases.csv", "status") == {"A": "incomplete"}
    grade_batch("s04")
    assert read_column(lab / "cases.csv", "isup_grade") == {"A": "4"}
    assert read_column(lab / "cases.csv", "not_graded") == {"A": ""}


def test_grade_leaves_unchanged_slides_and_cases_alone(grade_batch, lab, monkeypatch):
    first = grade_batch("s05", "s02", cases={"s05": "A", "s02": "B"})
    pages = [*(lab / "reports" / "slides").glob("*/*"), lab / get_case_report_path("B")]
    versions = [(page.stat().st_ino, page.stat().st_mtime_ns) for page in pages]
    grade_batch("s00", cases={"s00": "A"})
    monkeypatch.setattr(GradingJob, "process_slide", lambda *_: pytest.fail("graded again"))
    assert grade_batch("s05", "s02") == first
    assert [(page.stat().st_ino, page.stat().st_mtime_ns) for page in pages] == versions


def test_grade_restores_deleted_reports_and_keeps_user_files(grade_batch, lab):
    grade_batch("s05", cases={"s05": "A"})
    pages = [lab / get_slide_directory("s05") / "report.html", lab / get_case_report_path("A")]
    notes = [page.with_name("notes.html") for page in pages]
    for page, note in zip(pages, notes, strict=True):
        page.rename(note)
    grade_batch("s05")
    assert all(path.exists() for path in [*pages, *notes])


def test_grade_moves_slide_to_corrected_case(grade_batch, lab):
    grade_batch("s05", cases={"s05": "mistyped"})
    grade_batch("s05", cases={"s05": "intended"})
    assert read_column(lab / "cases.csv", "isup_grade") == {"intended": "5"}
    assert not (lab / get_case_report_path("mistyped")).exists()
    assert "intended" in (lab / get_slide_directory("s05") / "report.html").read_text()


def test_grade_reads_named_case_column_and_ids_with_suffix(grade_batch, lab, tmp_path):
    rows = [{"slide_id": f"{slide_id}.npy", "jar": "A"} for slide_id in ("s00", "s03")]
    grade_batch("s00", "s03", table=write_rows(tmp_path / "jars.csv", rows), case_column="jar")
    (case,) = read_rows(lab / "cases.csv")
    assert (case["total_slides"], case["not_graded"], case["isup_grade"]) == ("2", "", "3")
    with pytest.raises(SettingsError, match="requires --table"):
        grade_batch("s00", case_column="jar")


def test_grade_requires_overwrite_for_another_model(grade_batch, cohort, lab):
    grade_batch("s00", "s05", cases={"s00": "A", "s05": "A"})
    save_reading(lab, "s00", 1)
    save_reading(lab, "s05", 4)
    before = snapshot_tree(lab)
    with pytest.raises(OutputError, match=r"2 results from another model.*--overwrite"):
        grade_batch("s00", model=cohort / "other-run")
    assert snapshot_tree(lab) == before

    grade_batch("s00", model=cohort / "other-run", overwrite=True)
    assert read_column(lab / "grades.csv", "reader_isup_grade") == {"s00": "1"}
    assert read_column(lab / "cases.csv", "not_graded") == {"A": "s05"}
    assert not (lab / get_slide_directory("s05")).exists()
    assert (lab / "corrections.csv").read_bytes() == before["corrections.csv"]


def test_overwrite_with_same_model_keeps_other_results(grade_batch, lab):
    grade_batch("s00", "s05")
    (lab / get_slide_directory("s00") / "viewer.json").write_text("{")
    grade_batch("s00", overwrite=True)
    assert list(read_column(lab / "grades.csv", "status")) == ["s00", "s05"]
    assert GradedDirectory(lab).read_viewer_data("s00").grade.isup_grade == 0


def test_grade_remembers_specimen_type(grade_batch, cohort, lab):
    grade_batch("s00", specimen="prostatectomy")
    grade_batch("s05")
    assert "prostatectomy" in (lab / get_slide_directory("s05") / "report.html").read_text()
    with pytest.raises(OutputError, match="--specimen prostatectomy, not biopsy"):
        grade_batch("s05", specimen="biopsy")
    grade_batch("s05", model=cohort / "other-run", overwrite=True)
    assert GradedDirectory(lab).get_worklist().record.specimen == "prostatectomy"


def test_grade_changes_nothing_if_every_input_fails(grade_batch, cohort, lab, tmp_path):
    bag = write_wrong_width_bag(tmp_path / "s05.npy")
    (failed,) = grade_batch(bag, out=lab / "nested")
    assert failed.status == "failed"
    assert not lab.exists()
    grade_batch("s05", cases={"s05": "A"})
    before = snapshot_tree(lab)
    grade_batch(bag, cases={"s05": "B"})
    grade_batch(bag, model=cohort / "other-run", overwrite=True)
    assert snapshot_tree(lab) == before


def test_grade_changes_nothing_if_an_error_stops_the_run(grade_batch, cohort, lab, monkeypatch):
    grade_batch("s00", "s05")
    before, process_slide = snapshot_tree(lab), GradingJob.process_slide

    def fail_on_second_slide(job, *arguments):
        if job.slide_id == "s05":
            raise OutputError("No space left on device")
        return process_slide(job, *arguments)

    monkeypatch.setattr(GradingJob, "process_slide", fail_on_second_slide)
    with pytest.raises(OutputError, match="No space"):
        grade_batch("s00", "s05", model=cohort / "other-run", overwrite=True)
    assert snapshot_tree(lab) == before


def test_grade_keeps_result_when_features_do_not_fit(grade_batch, lab, tmp_path):
    grade_batch("s05")
    bags = [write_wrong_width_bag(tmp_path / name) for name in ("s05.npy", "new.npy")]
    assert [grade.status for grade in grade_batch("s00", *bags)] == ["failed", "ok", "failed"]
    assert read_column(lab / "grades.csv", "isup_grade") == {"new": "", "s00": "0", "s05": "5"}


def test_grade_keeps_result_after_crash_but_not_for_new_content(lab, tmp_path, monkeypatch):
    slide = Path(shutil.copy(GOLDEN / "slides" / "new2.tiff", tmp_path))
    inputs = [slide, GOLDEN / "features" / "new0.h5"]
    gleason.grade(inputs, out=lab, **GOLDEN_OPTIONS)
    slide.touch()
    with monkeypatch.context() as patch:
        patch.setattr(GradingJob, "process_slide", lambda job, *_: job.handle_crash())
        assert gleason.grade(inputs, out=lab, **GOLDEN_OPTIONS)[1].status == "failed"
    assert read_column(lab / "grades.csv", "status")["new2"] == "ok"

    slide.write_bytes(b"a truncated rescan")
    before = snapshot_tree(lab)
    gleason.grade(slide, out=lab, **GOLDEN_OPTIONS)
    assert snapshot_tree(lab) == before
    gleason.grade(inputs, out=lab, **GOLDEN_OPTIONS)
    assert read_column(lab / "grades.csv", "status")["new2"] == "failed"
    assert not list((lab / get_slide_directory("new2")).glob("heatmap*"))


def test_grade_remembers_mpp_for_the_same_content(lab, unscaled_slide, tmp_path):
    features = GOLDEN / "features" / "new0.h5"
    table = write_rows(tmp_path / "scales.csv", [{"slide_id": "core", "mpp": 0.5}])
    gleason.grade(features, out=lab, table=table, **GOLDEN_OPTIONS)
    for _ in range(2):
        (grade,) = gleason.grade(unscaled_slide, out=lab, overwrite=True, **GOLDEN_OPTIONS)
        assert grade.quality.tissue_mm2 == pytest.approx(0.12, rel=0.2)

    tifffile.imwrite(unscaled_slide, tifffile.imread(unscaled_slide)[::2, ::2], tile=(256, 256))
    (rescan,) = gleason.grade(unscaled_slide, out=lab, **GOLDEN_OPTIONS)
    assert "--slide-mpp" in rescan.message


def test_grade_drops_result_when_corrected_mpp_fails(lab, unscaled_slide):
    inputs = [unscaled_slide, GOLDEN / "features" / "new0.h5"]
    gleason.grade(inputs, out=lab, slide_mpp=0.5, **GOLDEN_OPTIONS)
    table = write_rows(lab.with_name("scales.csv"), [{"slide_id": "core", "mpp": 8}])
    gleason.grade(inputs, out=lab, table=table, **GOLDEN_OPTIONS)
    assert read_column(lab / "grades.csv", "status") == {"core": "failed", "new0": "ok"}
    assert not list(lab.glob("features/*/core.h5"))


def test_grade_does_not_take_its_cache_for_inputs(tmp_path):
    slide = Path(shutil.copy(GOLDEN / "slides" / "new2.tiff", tmp_path))
    gleason.grade(tmp_path, out=tmp_path / "results", **GOLDEN_OPTIONS)
    slide.rename(slide.with_name("renamed.tiff"))
    grades = gleason.grade(tmp_path, out=tmp_path / "results", **GOLDEN_OPTIONS)
    assert [grade.slide_id for grade in grades] == ["renamed"]


def test_reading_is_superseded_while_file_name_holds_other_tissue(
    grade_batch, cohort, lab, tmp_path
):
    def grade_as_core(slide_id):
        grade_batch("s01", Path(shutil.copy(cohort / "bags" / f"{slide_id}.npy", core)))

    core = tmp_path / "core.npy"
    grade_as_core("s05")
    save_reading(lab, "s01", 1)
    save_reading(lab, "core", 4)
    assert read_column(lab / "grades.csv", "reader_isup_grade") == {"core": "4", "s01": "1"}

    grade_as_core("s00")
    assert read_column(lab / "corrections.csv", "superseded") == {"s01": "", "core": "True"}
    assert read_column(lab / "grades.csv", "reader_isup_grade") == {"core": "", "s01": "1"}
    assert read_training_labels(lab) == {"s01": 1}
    save_reading(lab, "core", 0)
    assert [row["isup_grade"] for row in read_rows(lab / "corrections.csv")] == ["1", "4", "0"]
    assert read_training_labels(lab) == {"s01": 1, "core": 0}

    grade_as_core("s05")
    assert read_training_labels(lab) == {"s01": 1, "core": 4}


def test_grade_refuses_unreadable_corrections_before_any_change(grade_batch, lab):
    grade_batch("s05")
    (lab / "corrections.csv").write_text("name,comment\ns05,check\n")
    before = snapshot_tree(lab)
    with pytest.raises(TableError, match=r"corrections\.csv"):
        grade_batch("s00")
    assert snapshot_tree(lab) == before


def test_grade_extends_released_directory(lab, tmp_path):
    shutil.copytree(GOLDEN / "graded", lab)
    corrections = (lab / "corrections.csv").read_bytes()
    absent = shutil.copy(GOLDEN / "features" / "new1.h5", tmp_path / "absent.h5")
    with pytest.raises(OutputError, match="another model"):
        gleason.grade(absent, model=GOLDEN / "models" / "linear.safetensors", out=lab)
    assert snapshot_tree(lab) == snapshot_tree(GOLDEN / "graded")

    gleason.grade([absent, GOLDEN / "features" / "new1.h5"], model=GOLDEN_MODEL, out=lab)
    grades = read_column(lab / "grades.csv", "isup_grade")
    assert grades == {"absent": "3", "new0": "0", "new1": "3", "new2": "4"}
    assert read_column(lab / "cases.csv", "isup_grade") == {"A": "3", "B": "4"}
    assert (lab / "corrections.csv").read_bytes() == corrections


def test_released_reading_is_superseded_by_other_tissue(lab, tmp_path):
    shutil.copytree(GOLDEN / "graded", lab)
    other = shutil.copy(GOLDEN / "features" / "new0.h5", tmp_path / "new1.h5")
    gleason.grade([other, GOLDEN / "features" / "new2.h5"], model=GOLDEN_MODEL, out=lab)
    assert read_training_labels(lab) == {"new2": 4}


class KillSimulator:
    """Copies `directory` at each file replacement, which is the state that a kill would leave."""

    def __init__(self, directory, copies_directory, monkeypatch):
        self.copies, replace = [], Path.replace

        def copy_and_replace(path, target):
            self.copies.append(shutil.copytree(directory, copies_directory / str(len(self.copies))))
            return replace(path, target)

        monkeypatch.setattr(Path, "replace", copy_and_replace)


def read_tables(directory):
    return [(directory / name).read_bytes() for name in ("grades.csv", "cases.csv")]


@pytest.mark.parametrize("seed", range(8))
def test_any_batching_with_reruns_and_a_kill_equals_one_run(
    grade_batch, lab, tmp_path, monkeypatch, seed
):
    rng = random.Random(seed)
    slide_ids = rng.sample([f"s{index:02}" for index in range(60)], 9)
    cases = {slide_id: rng.choice("ABCD") for slide_id in [*slide_ids, "absent", "damaged"]}
    damaged = write_wrong_width_bag(tmp_path / "damaged.npy")
    grade_batch(*slide_ids, damaged, cases=cases, out=tmp_path / "one-run")

    cuts = [0, *sorted(rng.sample(range(1, 9), rng.randint(1, 4))), 9]
    batches = [slide_ids[start:stop] for start, stop in itertools.pairwise(cuts)]
    runs = [(batch, {slide_id: cases[slide_id] for slide_id in batch}) for batch in batches]
    batch, table = rng.choice(runs)
    batch.append(damaged)
    table |= {slide_id: cases[slide_id] for slide_id in ("absent", "damaged")}
    runs += [(rng.sample(slide_ids, rng.randint(1, 3)), None) for _ in range(2)]
    rng.shuffle(runs)
    killed_index = rng.randrange(len(runs))
    batch, table = runs[killed_index]
    for index, (other_batch, other_table) in enumerate(runs):
        if index != killed_index:
            grade_batch(*other_batch, cases=other_table)
            continue
        with monkeypatch.context() as patch:
            kills = KillSimulator(lab, tmp_path / "kills", patch)
            grade_batch(*batch, cases=table)
        shutil.rmtree(lab)
        rng.choice(kills.copies).rename(lab)
    grade_batch(*batch, cases=table)

    assert read_tables(lab) == read_tables(tmp_path / "one-run")
    assert snapshot_tree(lab).keys() == snapshot_tree(tmp_path / "one-run").keys()


def test_kill_at_any_write_leaves_old_or_new_results(
    grade_batch, cohort, lab, tmp_path, monkeypatch
):
    core = Path(shutil.copy(cohort / "bags" / "s05.npy", tmp_path / "core.npy"))
    grade_batch(core, cases={"core": "A"})
    save_reading(lab, "core", 4)
    shutil.copy(cohort / "bags" / "s02.npy", core)
    with monkeypatch.context() as patch:
        kills = KillSimulator(lab, tmp_path / "kills", patch)
        grade_batch(core)
    states = set()
    for directory in kills.copies:
        grade_batch("s00", out=directory)
        page = (directory / get_slide_directory("core") / "report.html").read_text()
        states.add(
            (
                read_column(directory / "grades.csv", "isup_grade")["core"],
                read_column(directory / "cases.csv", "isup_grade")["A"],
                re.search(r"<strong>.*?Grade group (\d)", page)[1],
                read_column(directory / "corrections.csv", "superseded")["core"],
            )
        )
    assert states == {("5", "5", "5", ""), ("2", "2", "2", "True")}


def test_grade_logs_each_model_caveat_once(cohort, lab, tmp_path, caplog):
    rows = [row for row in read_rows(cohort / "labels.csv") if row["isup_grade"] != "5"]
    labels, bags = write_rows(tmp_path / "labels.csv", rows), cohort / "bags"
    run = gleason.train(labels, features=bags, method="linear", folds=2, out=tmp_path / "run")
    caplog.clear()
    gleason.grade([bags / "s05.npy", bags / "s11.npy"], model=run.model, out=lab)
    assert caplog.text.count("No training slide was grade group 5") == 1


def test_grade_rejects_released_features_of_another_stain(lab, tmp_path):
    path = shutil.copy(GOLDEN / "features" / "new1.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        metadata = json.loads(file.attrs["slide"])
        metadata["quality"]["looks_like_he"] = False
        file.attrs["slide"] = json.dumps(metadata)
    gleason.grade([path, GOLDEN / "features" / "new0.h5"], model=GOLDEN_MODEL, out=lab)
    assert read_column(lab / "grades.csv", "isup_grade") == {"new0": "0", "new1": ""}
    assert "H&E" in read_column(lab / "grades.csv", "message")["new1"]

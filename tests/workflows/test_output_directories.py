"""No verb writes over an input, another verb's output, or a file that gleason did not write."""

import itertools
import shutil
from functools import partial
from pathlib import Path

import pytest

import gleason
from gleason.errors import OutputError
from tests.helpers.cohorts import write_rows
from tests.helpers.results import run_jobs_in_process, snapshot_tree

GOLDEN = Path(__file__).parents[1] / "golden"
LABELS, SLIDES = GOLDEN / "cohort" / "labels.csv", GOLDEN / "slides"
TRAINING_OPTIONS = {"features": GOLDEN / "cohort" / "bags", "method": "linear", "folds": 2}
VERBS = {
    "inspect": partial(gleason.inspect, SLIDES),
    "extract": partial(gleason.extract, SLIDES, encoder="pixels"),
    "train": partial(gleason.train, LABELS, **TRAINING_OPTIONS),
    "compare": partial(gleason.compare, LABELS, **TRAINING_OPTIONS),
    "evaluate": partial(gleason.evaluate, GOLDEN / "run" / "predictions.csv", labels=LABELS),
    "grade": partial(
        gleason.grade, GOLDEN / "features", model=GOLDEN / "models" / "pattern-mil.safetensors"
    ),
}
USER_TABLE = "slide_id,case_id,isup_grade\nnew2,A,1\n"


@pytest.fixture(autouse=True)
def in_process_jobs(monkeypatch):
    run_jobs_in_process(monkeypatch)


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """A directory with each verb's output in a subdirectory of its name."""
    directory = tmp_path_factory.mktemp("outputs")
    table = write_rows(directory / "table.csv", [{"slide_id": "new0", "case_id": "A"}])
    with pytest.MonkeyPatch.context() as monkeypatch:
        run_jobs_in_process(monkeypatch)
        for verb, run_verb in VERBS.items():
            run_verb(out=directory / verb, **{"table": table} if verb == "grade" else {})
    return directory


def list_output_files(directory):
    return sorted(path.name for path in directory.glob("[!.]*") if path.is_file())


def assert_refused(run_verb, directory, message):
    before = snapshot_tree(directory)
    with pytest.raises(OutputError, match=message):
        run_verb(out=directory)
    assert snapshot_tree(directory) == before


@pytest.mark.parametrize(("owner", "verb"), list(itertools.permutations(VERBS, 2)))
def test_verb_preserves_other_verbs_output(outputs, tmp_path, owner, verb):
    directory = shutil.copytree(outputs / owner, tmp_path / "out")
    names = list_output_files(directory)
    if set(names) & set(list_output_files(outputs / verb)):
        assert_refused(VERBS[verb], directory, f"output of `gleason {owner}`")
    else:
        VERBS[verb](out=directory)
        for name in names:
            assert (directory / name).read_bytes() == (outputs / owner / name).read_bytes()


@pytest.mark.parametrize("verb", VERBS)
def test_verb_reruns_into_its_own_output(outputs, tmp_path, verb):
    directory = shutil.copytree(outputs / verb, tmp_path / "out")
    VERBS[verb](out=directory)
    assert list_output_files(directory) == list_output_files(outputs / verb)


@pytest.mark.parametrize("verb", VERBS)
def test_verb_preserves_user_file_at_every_output_name(outputs, tmp_path, verb):
    for name in list_output_files(outputs / verb):
        new_directory = tmp_path / f"new-{name}"
        new_directory.mkdir()
        own_directory = shutil.copytree(outputs / verb, tmp_path / f"own-{name}")
        # In its own directory, a verb replaces a damaged feature file.
        for directory in [new_directory] + [own_directory] * (not name.endswith(".h5")):
            (directory / name).write_text(USER_TABLE)
            assert_refused(VERBS[verb], directory, name)


@pytest.mark.parametrize(
    ("owner", "released"), [("extract", "features"), ("train", "run"), ("grade", "graded")]
)
def test_verb_preserves_released_output(tmp_path, owner, released):
    directory = shutil.copytree(GOLDEN / released, tmp_path / "out")
    for verb in {"inspect"} if owner == "extract" else VERBS.keys() - {owner, "extract"}:
        assert_refused(VERBS[verb], directory, f"output of `gleason {owner}`")


@pytest.mark.parametrize(
    ("verb", "option", "name"),
    [
        ("inspect", "labels", "slides.csv"),
        ("extract", "table", "slides.csv"),
        ("train", "splits", "splits.csv"),
        ("grade", "table", "cases.csv"),
    ],
)
def test_verb_preserves_its_own_output_given_as_input(outputs, tmp_path, verb, option, name):
    directory = shutil.copytree(outputs / verb, tmp_path / "out")
    if verb == "inspect":
        (directory / name).write_text(USER_TABLE)
    assert_refused(partial(VERBS[verb], **{option: directory / name}), directory, "is an input")


@pytest.mark.parametrize("name", ["labels.csv", "new-labels.csv", "slides/a.svs"])
def test_demo_preserves_user_files(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text(USER_TABLE)
    assert_refused(gleason.demo, tmp_path, "not an output of `gleason demo`")


@pytest.mark.parametrize(
    ("name", "owner"), [("run", "grade"), ("results", "train"), ("run", "train")]
)
def test_demo_checks_its_subdirectories_first(outputs, tmp_path, name, owner):
    shutil.copytree(outputs / owner, tmp_path / name)
    assert_refused(gleason.demo, tmp_path, f"{name}.* output of")

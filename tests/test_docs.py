"""The manual's commands and code work as they are written."""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from gleason.cli.app import app
from gleason.cli.reference import render_option_reference
from gleason.configuration import validate_options
from gleason.experiment.config import TrainingConfig
from gleason.experiment.method_config import MethodConfig
from gleason.models.registry import METHOD_SETS, METHODS
from gleason.options import TrainOptions
from tests.helpers.cohorts import read_rows, require_published_encoder

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
# test_plugins.py and test_paper.py each follow a page that needs a directory of its own.
EXAMPLE_PAGES = [page for page in PAGES if page.name not in ("plugins.md", "paper.md")]
# The pages whose commands are run, in order, in one directory.
EXECUTED_PAGES = [DOCS / "tutorial.md"]


def find_code_blocks(language, pages=EXAMPLE_PAGES):
    text = "\n".join(page.read_text("utf-8") for page in pages)
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def find_commands(pages=EXAMPLE_PAGES):
    lines = "".join(find_code_blocks("sh", pages)).replace("\\\n", " ").splitlines()
    commands = (shlex.split(x, comments=True) for x in lines if re.search(r"\bgleason \w", x))
    return [words[words.index("gleason") + 1 :] for words in commands if "gleason" in words]


@pytest.fixture(scope="module")
def tutorial_directory(tmp_path_factory):
    """The directory in which the tutorial ran, except for `view`, which never returns."""
    require_published_encoder("resnet50")
    directory = tmp_path_factory.mktemp("tutorial")
    for arguments in find_commands(EXECUTED_PAGES):
        if arguments[0] != "view":
            subprocess.run([sys.executable, "-m", "gleason", *arguments], cwd=directory, check=True)
    return directory


@pytest.mark.slow
@pytest.mark.network
def test_demo_grades_new_slides_and_marks_them_synthetic(tutorial_directory):
    grades = read_rows(tutorial_directory / "demo" / "results" / "grades.csv")
    labels = read_rows(tutorial_directory / "demo" / "new-labels.csv")
    pairs = zip(grades, labels, strict=True)
    assert sum(abs(int(a["isup_grade"]) - int(b["isup_grade"])) for a, b in pairs) <= 1
    assert all("synthetic" in row["message"] for row in grades)
    assert all("synthetic" in row["review_reason"] for row in grades)


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize(
    "code", find_code_blocks("python"), ids=lambda code: code.split("\n")[-2][:40].strip()
)
def test_python_example_runs(tutorial_directory, code, monkeypatch):
    monkeypatch.chdir(tutorial_directory)
    exec(code, {})


@pytest.mark.parametrize("arguments", find_commands(), ids=lambda arguments: arguments[0])
def test_command_example_uses_existing_options_and_methods(arguments):
    command = typer.main.get_command(app).commands[arguments[0]]
    methods = command.make_context(arguments[0], arguments[1:]).params.get("method") or ()
    assert {*METHODS, *METHOD_SETS} >= ({methods} if isinstance(methods, str) else set(methods))


@pytest.mark.parametrize("text", [t for t in find_code_blocks("toml") if "[project" not in t])
def test_configuration_example_is_valid(text):
    options = validate_options(TrainOptions, tomllib.loads(text))
    method = MethodConfig.resolve(options.get("method"), TrainingConfig.from_options(options))
    assert options["recipe"].items() <= method.recipe.model_dump().items()


def test_option_reference_is_current():
    assert (DOCS / "options.md").read_text("utf-8") == render_option_reference()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            anchors = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
            assert anchor in anchors, f"{path}#{anchor}"

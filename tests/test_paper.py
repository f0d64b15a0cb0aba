"""docs/paper.md leads from features and labels to tables and figures, as it is written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score
from typer.testing import CliRunner

from gleason.cli.app import app

PAGE = (Path(__file__).parent.parent / "docs" / "paper.md").read_text("utf-8")


@pytest.mark.slow
def test_paper_page_produces_its_tables_and_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", PAGE):
        if language == "python":
            exec(code, {})
            continue
        for line in code.replace("\\\n", " ").splitlines():
            result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output

    paths = [*re.findall(r"`(\w+/[\w/]+\.\w+)`", PAGE), "roc.pdf"]
    assert [path for path in paths if not Path(path).is_file()] == []
    assert len(list(Path("tables").glob("*.csv"))) == 5
    reference = np.ceil(pd.read_csv("panel.csv").groupby("slide_id").isup_grade.median())
    predicted = pd.read_csv("linear/grades.csv", index_col="slide_id").isup_grade[reference.index]
    expected = cohen_kappa_score(reference, predicted, labels=range(6), weights="quadratic")
    assert expected > 0.5
    assert pd.read_csv("tables/agreement.csv").qwk[0].startswith(f"{expected:.2f} (")
    assert pd.read_csv("tables/paired.csv").qwk[0] == pytest.approx(expected, abs=1e-3)

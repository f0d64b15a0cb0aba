import pytest

import gleason
from gleason.errors import SettingsError
from tests.helpers.cohorts import read_rows


def test_suggest_skips_slides_that_have_been_read(golden_directory, tmp_path):
    gleason.suggest(golden_directory / "graded", count=3, out=tmp_path)
    (row,) = read_rows(tmp_path / "suggestions.csv")
    assert (row["slide_id"], row["rank"]) == ("new0", "1")
    assert "could be 0 to 2" in row["reason"]


def test_suggest_rejects_directory_without_results(tmp_path):
    with pytest.raises(SettingsError, match="no graded slide"):
        gleason.suggest(tmp_path, count=3)
    assert not list(tmp_path.iterdir())

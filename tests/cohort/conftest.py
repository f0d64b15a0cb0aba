import pytest


@pytest.fixture
def write_table(tmp_path):
    """A function that writes its arguments as the lines of a CSV file, and returns the path."""

    def write_lines(*lines):
        (tmp_path / "t.csv").write_text("\n".join(lines), "utf-8")
        return tmp_path / "t.csv"

    return write_lines

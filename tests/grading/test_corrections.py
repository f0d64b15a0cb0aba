import subprocess
import sys

import pytest

from gleason.cohort.labels import read_labels
from gleason.errors import TableError
from gleason.grading.corrections import ReadingKey, mark_superseded, read_reader_grades
from gleason.grading.readings import ReadingChange, ReadingContext, change_reading, read_history
from gleason.results import ReaderGrade
from tests.helpers.cohorts import read_rows
from tests.helpers.graded import AWKWARD_IDS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "corrections.csv"


def save_grade(path, slide_id, grade, **key):
    change = ReadingChange(action="withdraw" if grade is None else "save", isup_grade=grade)
    change_reading(path.parent, ReadingKey(slide_id=slide_id, **key), change, ReadingContext())


def test_change_reading_writes_label_table_for_any_id(path):
    expected = {slide_id: index % 6 for index, slide_id in enumerate(AWKWARD_IDS)}
    for slide_id, grade in expected.items():
        save_grade(path, slide_id, 1)
        save_grade(path, slide_id, grade)
    assert {label.slide_id: label.grade for label in read_labels(path).labels} == expected
    assert "\n=" not in path.read_text()


@pytest.mark.parametrize("delimiter", ",;\t")
def test_save_and_withdraw_keep_user_columns(path, delimiter):
    text = "slide_id,isup_grade,comment\na,1,small focus\nb,2,\n"
    path.write_text(text.replace(",", delimiter), "utf-8-sig")
    save_grade(path, "a", 3)
    save_grade(path, "b", None, slide_digest=None)
    (row,) = read_rows(path)
    assert (row["slide_id"], row["isup_grade"], row["comment"]) == ("a", "3", "small focus")


@pytest.mark.parametrize(
    "content",
    [b"slide,grade\na,1\n", b"slide_id,isup_grade\na,1,2\n", b"slide_id,isup_grade\n\x81,1"],
)
def test_change_reading_leaves_unreadable_table_unchanged(path, content):
    path.write_bytes(content)
    with pytest.raises(TableError, match="move it away"):
        save_grade(path, "b", 3)
    assert path.read_bytes() == content


def test_read_reader_grades_combines_named_readers(path):
    path.write_text("slide_id,isup_grade,reader\na,5,Kim\na,1,Kim\na,2,Lee\nb,3,Kim\n")
    assert read_reader_grades(path, {"a": None}) == {"a": ReaderGrade(2, ("Kim", "Lee"))}


def test_mark_superseded_ties_row_without_digest_to_previous_content(path):
    path.write_text("slide_id,isup_grade\na,1\nb,2\n")
    assert mark_superseded(path, {"a": "new", "b": "same"}, {"a": "old"}) == ["a"]
    rows = [(row["slide_digest"], row["superseded"]) for row in read_rows(path)]
    assert rows == [("old", "True"), ("", "")]
    save_grade(path, "a", None, slide_digest="new")
    assert read_reader_grades(path, {"a": "old"}) == {"a": ReaderGrade(1)}


def test_change_reading_loses_no_row_under_concurrency(path):
    code = """
import concurrent.futures, pathlib, sys
from gleason.grading.corrections import ReadingKey
from gleason.grading.readings import ReadingChange, ReadingContext, change_reading
def save_row(index):
    key = ReadingKey(slide_id=f"{sys.argv[2]}{index}")
    change = ReadingChange(action="save", isup_grade=2)
    change_reading(pathlib.Path(sys.argv[1]).parent, key, change, ReadingContext())
list(concurrent.futures.ThreadPoolExecutor(3).map(save_row, range(15)))
"""
    writers = [subprocess.Popen([sys.executable, "-c", code, path, prefix]) for prefix in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(read_rows(path)) == 45
    assert len(read_history(path.parent)) == 45


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_table_saved_by_excel_keeps_its_readings(path, encoding):
    text = "slide_id;isup_grade;slide_digest;reader;;\r\nMüller;2,0\r\n7;4;d7;;;\r\n;;;;;\r\n"
    path.write_bytes(text.encode(encoding))
    digests = {"Müller": None, "007": "d7"}
    assert read_reader_grades(path, digests) == {"Müller": ReaderGrade(2), "007": ReaderGrade(4)}
    save_grade(path, "007", 5, slide_digest="d7")
    assert [row["slide_id"] for row in read_rows(path)] == ["Müller", "007"]


def test_named_readers_form_the_panel_that_label_tables_read(path):
    for reader, grade in [("Kim", 3), ("Lee", 5), ("Kim", 0)]:
        save_grade(path, "a", grade, reader=reader)
    (label,) = read_labels(path).labels
    assert (label.grade, label.readings) == (3, (("Kim", 0), ("Lee", 5)))
    assert read_reader_grades(path, {"a": None})["a"].isup_grade == 3


def test_undo_steps_back_through_history_after_interrupted_write(path):
    path.write_text("slide_id,isup_grade\na,1\n")
    path.with_name("corrections-history.jsonl").write_text('{"slide_id": "a", "sli')
    for grade in (2, None, 4):
        save_grade(path, "a", grade)
    undo = (path.parent, ReadingKey(slide_id="a"), ReadingChange(action="undo"), ReadingContext())
    assert [change_reading(*undo) for _ in range(3)] == [None, 2, 1]

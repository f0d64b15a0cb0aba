import zipfile

import pytest
from openpyxl import Workbook

from gleason.cohort.labels import read_labels
from gleason.cohort.tables import sheets
from gleason.errors import TableError

PLAIN = "slide_id,isup_grade\n007,2\n1e5,0\nNA,5\nS24.1 Müller (A),3\n"
GRADES = {"007": 2, "1e5": 0, "NA": 5, "S24.1 Müller (A)": 3}


def read_grades(path):
    return {label.slide_id: label.grade for label in read_labels(path).labels}


def build_workbook(*tables):
    book = Workbook()
    for rows in tables:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return book


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        PLAIN.replace(",", ";").replace("\n", "\r\n"),
        PLAIN.replace(",", "\t").replace("\n", "\r"),
        PLAIN.replace(",", ", ").replace("slide_id", "Slide ID"),
        PLAIN.replace("\n", ",\n,,\n"),
        '"Cohort" one, two; three\n\n' + PLAIN.replace(",", ";"),
        '"slide_id";"isup_grade"\n' + "".join(f'"{k}.SVS";"{v},0"\n' for k, v in GRADES.items()),
    ],
)
def test_text_table_reads_in_every_dialect_and_encoding(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read_grades(tmp_path / "t.csv") == GRADES


@pytest.mark.parametrize("name", ["Doë Râmü-Moçbämé", "豹鉴催炒", "Memo 👨‍🎨 ✅"])
def test_utf8_is_not_decoded_as_code_page(tmp_path, name):
    (tmp_path / "t.csv").write_bytes(f"id,isup\n{name},1\n0005f7aaab2800f6170c,2\n".encode())
    assert name in read_grades(tmp_path / "t.csv")


def test_workbook_gives_displayed_values(tmp_path):
    rows = [
        ["Cohort"],
        [],
        [None, "Patient", "Slide", "ISUP"],
        [None, 5, 7, 2.0],
        [None, None, 8, 1],
    ]
    book = build_workbook([["notes"]], rows)
    book.worksheets[-1]["C4"].number_format = "000"
    book.worksheets[-1].merge_cells("B4:B5")
    book.save(tmp_path / "t.xlsx")
    labels = read_labels(tmp_path / "t.xlsx").labels
    assert [(x.slide_id, x.grade, x.patient) for x in labels] == [("007", 2, "5"), ("8", 1, "5")]


def test_workbook_with_two_visible_label_sheets_is_rejected(tmp_path):
    book = build_workbook([["id", "isup"], ["a", 1]], [["id", "isup"], ["b", 2]])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(TableError, match="each hold"):
        read_labels(tmp_path / "t.xlsx")
    book.worksheets[1].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    assert read_grades(tmp_path / "t.xlsx") == {"b": 2}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"id,isup\n", "no rows"),
        (b"name,isup\na,1\n", "--id-column.*'name', 'isup'"),
        (b"id,age\na,61\n", "--grade-column"),
        (b"id,isup,isup\na,1,2\n", "two columns"),
        (b'id,isup,note\na,1,"open\nb,2,\n', "row 2: a quote"),
        (b"id,isup\na,1\nb,2,3\n", "row 3: there are more cells"),
        (b"PK\x03\x04 cut short", "not a readable .xlsx"),
        (b"\xd0\xcf\x11\xe0 old", "Save it as .xlsx"),
        (b"\x81\x8d\x8f", "not UTF-8"),
    ],
)
def test_malformed_file_is_rejected_with_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(TableError, match=cause):
        read_labels(tmp_path / "t.csv")


def test_row_count_and_unpacked_size_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    monkeypatch.setattr(sheets, "MAX_BYTES", 1 << 20)
    (tmp_path / "t.csv").write_bytes(PLAIN.encode())
    with pytest.raises(TableError, match="over 3 rows"):
        read_labels(tmp_path / "t.csv")
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", bytes(2 << 20))
    with pytest.raises(TableError, match="too large"):
        read_labels(tmp_path / "t.xlsx")

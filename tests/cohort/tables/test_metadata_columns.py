"""Case and patient columns are read correctly or rejected, by every reader of tables."""

import pytest
from openpyxl import Workbook

from gleason.cohort.labels import ColumnConfig, read_labels, read_slide_metadata
from gleason.cohort.splits.groups import read_groups
from gleason.errors import TableError

EXPECTED = [{"s1", "s2", "s3"}, {"s4"}]


def collect_sets(pairs):
    sets = {}
    for slide, identifier in pairs:
        sets.setdefault(identifier, set()).add(slide)
    return list(sets.values())


def read_cases(path):
    return collect_sets((slide, value.case) for slide, value in read_slide_metadata(path).items())


def read_patients(path):
    return collect_sets((label.slide_id, label.patient) for label in read_labels(path).labels)


every_reader = pytest.mark.parametrize("read", [read_cases, read_patients, read_groups])


def format_lines(continuation, header="case_id"):
    rows = ["A,s1,0", f"{continuation},s2,5", f"{continuation},s3,2", "B,s4,1"]
    return [f"{header},slide_id,isup", *rows]


@every_reader
@pytest.mark.parametrize("cell", ["", " ", "n/a", "N.A.", "-", "\u2014", "unknown", "1.2E+11"])
def test_missing_identifier_is_rejected_with_its_rows(write_table, read, cell):
    with pytest.raises(TableError, match=r"2 rows: s2 \(row 3\).*s3 \(row 4\)"):
        read(write_table(*format_lines(cell)))


@every_reader
@pytest.mark.parametrize("cell", ['""""', "''", "\u3003", "\u201d", "Ditto", "same as above", "a."])
def test_ditto_mark_or_respelling_is_the_identifier_above(write_table, read, cell):
    assert read(write_table(*format_lines(cell))) == EXPECTED


@every_reader
@pytest.mark.parametrize(
    "lines", [format_lines('"'), ["isup,slide_id,case_id", "0,s1,A", '5,s2,"', '2,s3,"']]
)
def test_unquoted_ditto_marks_do_not_swallow_a_row(write_table, read, lines):
    with pytest.raises(TableError, match=r"row 3.*ditto mark"):
        read(write_table(*lines))


@every_reader
def test_identifier_in_a_heading_row_is_rejected(write_table, read):
    with pytest.raises(TableError, match=r"s1 \(row 3\)"):
        read(write_table("case_id,slide_id,isup", "A,,", ",s1,0", ",s2,5"))


@every_reader
@pytest.mark.parametrize("header", [["case_id", None], [None, "case_id"]])
def test_range_merged_over_two_columns_fills_its_rows(tmp_path, read, header):
    sheet = Workbook().active
    sheet.append([*header, "slide_id", "isup"])
    for case, slide in (("A", "s1"), (None, "s2"), (None, "s3")):
        sheet.append([case, None, slide, 1])
    sheet.append(["B", "B", "s4", 1])
    sheet.merge_cells("A2:B4")
    sheet.parent.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == EXPECTED


@every_reader
@pytest.mark.parametrize(
    "line",
    ["Total,4,", ",Total,8", "2,TOTAL:,", "A Count,3,", "Total,4 slides,", "case_id,slide_id,isup"],
)
def test_summary_row_is_not_a_slide(write_table, read, line):
    assert read(write_table(*format_lines("A"), line)) == EXPECTED


def test_summary_word_in_another_column_keeps_the_row(write_table):
    path = write_table("specimen,slide_id,isup", "total,1,2", "total,2,2", "Total prostate,3,2")
    assert len(read_labels(path).labels) == 3


@every_reader
@pytest.mark.parametrize(
    "header",
    [
        *("Case No.", "Patient Name", "pt_id", "case_submitter_id", "bcr_patient_barcode"),
        *("Case #", "PatientID", "Patient ID (anonymised)", "anon_patient_id", "Accession Nr"),
    ],
)
def test_identifier_column_is_recognised(write_table, read, header):
    assert read(write_table(*format_lines("A", header))) == EXPECTED


@pytest.mark.parametrize(
    "header", ["pT", "pt", "Patient age", "patient_slide_number", "case_control", "cores per case"]
)
def test_other_column_is_not_an_identifier(write_table, header):
    path = write_table(*format_lines("A", header))
    assert {label.patient for label in read_labels(path).labels} == {None}
    assert read_labels(path, ColumnConfig(patient=header)).labels[0].patient == "A"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        *((name, 0.25) for name in ("MPP (\u00b5m/px)", "mpp_x", "Resolution [um/pixel]")),
        *((name, None) for name in ("tile_mpp", "Pixel size (nm)")),
    ],
)
def test_mpp_column_is_recognised(write_table, header, expected):
    assert read_slide_metadata(write_table(f"id,case,{header}", "a,A,0.25"))["a"].mpp == expected


def test_case_gaps_are_accepted_when_only_mpp_is_read(write_table):
    path = write_table("id,case,mpp", "a,A,0.25", "b,,0.5")
    assert read_slide_metadata(path, read_cases=False)["b"].mpp == 0.5


def test_group_column_may_be_sparse_but_not_merged(write_table):
    assert read_groups(write_table("id,group_id", "a,0", "b,-", "c,0", "d,")) == [{"a", "c"}]
    with pytest.raises(TableError, match=r"no group in 1 row: b \(row 3\)"):
        read_groups(write_table("id,group_id", "a,0", "b,", "c,1"))
    with pytest.raises(TableError, match="column of groups is empty"):
        read_groups(write_table("id,group_id", "a,", "b,"))


@pytest.mark.parametrize("header", ["fold,split", "fold,Subset"])
def test_train_test_column_takes_precedence_under_any_name(write_table, header):
    path = write_table(f"id,isup,{header}", "a,1,0,train", "b,1,1,Test.", "c,1,1,exclude")
    assert [label.fold for label in read_labels(path).labels] == ["train", "Test.", "exclude"]

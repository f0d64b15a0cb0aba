import logging
from collections import Counter

import pandas as pd
import pytest

from gleason.cohort.labels import (
    ColumnConfig,
    Label,
    SlideMetadata,
    match_slides,
    read_labels,
    read_slide_metadata,
    resolve_columns,
)
from gleason.errors import TableError
from gleason.files import write_csv


def read_grades(source, **columns):
    return {x.slide_id: x.grade for x in read_labels(source, ColumnConfig(**columns)).labels}


def test_read_labels_uses_and_logs_recognised_columns(write_table, caplog):
    path = write_table(
        "Image ID;Patient;Hospital;MPP;Gleason primary;Gleason secondary;Site",
        "a.svs;P;A;0,25;4;3;left apex",
    )
    with caplog.at_level(logging.INFO, "gleason"):
        labels = read_labels(path).labels
    assert labels == [Label("a", 3, (4, 3), patient="P", centre="A", mpp=0.25)]
    assert "patient = 'Patient'; centre = 'Hospital'" in caplog.text
    assert "Ignored: 'Site'." in caplog.text


def test_read_labels_takes_site_as_centre_only_on_request(write_table):
    path = write_table("id,isup,site", "a,1,left apex")
    assert read_labels(path).labels[0].centre is None
    assert read_labels(path, ColumnConfig(centre="site")).labels[0].centre == "left apex"


def test_read_labels_leaves_out_and_names_rows_without_one_grade(write_table):
    rows = ["good,2,7", "conflict,2,4+3", "empty,,", "odd,high,", ",1,", "twice,1,", "twice,2,"]
    table = read_labels(write_table("id,isup,gleason", *rows, "good,2,3+4"))
    assert table.labels == [Label("good", 2, (3, 4))]
    expected = ["conflict (row 3)", "empty (row 4)", "odd (row 5)", "row 6", "twice (row 8)"]
    assert all(name in note for name, note in zip(expected, table.notes, strict=True))
    assert table.excluded_ids == {"conflict", "empty", "odd", "twice"}


def test_read_labels_rejects_bare_gleason_seven(write_table):
    with pytest.raises(TableError, match=r"b \(row 3\) is ambiguous"):
        read_labels(write_table("id,gleason_score", "a,6", "b,7"))


def test_read_labels_lets_requested_grade_column_decide_alone(write_table):
    path = write_table("name,review,gleason,block", "a,2,4+3,x", "b,4,3+5,x", "c,,3+3,y")
    labels = read_labels(path, ColumnConfig(id="name", grade="review", group="block")).labels
    assert labels == [Label("a", 2, (3, 4), group="x"), Label("b", 4, (3, 5), group="x")]
    with pytest.raises(TableError, match="no column 'lab'"):
        read_labels(path, ColumnConfig(id="name", grade="review", centre="lab"))


@pytest.mark.parametrize("header", ["ISUP,isup", "isup_grade,grade_group"])
def test_read_labels_rejects_grade_columns_that_disagree(write_table, header):
    path = write_table(f"id,{header}", "a,1,1", "b,2,5")
    with pytest.raises(TableError, match=r"b \(row 3\).*--grade-column"):
        read_labels(path)
    assert [read_grades(path, grade=name)["b"] for name in header.split(",")] == [2, 5]
    assert read_grades(write_table(f"id,{header}", "a,1,1")) == {"a": 1}


@pytest.mark.parametrize("name", ["grade", "label"])
@pytest.mark.parametrize("values", [(0, 1), (0, 3, 4, 5), (3, 4)])
def test_read_labels_requires_confirmation_of_vague_grade_column(write_table, name, values):
    path = write_table(f"id,{name}", *(f"s{value},{value}" for value in values))
    with pytest.raises(TableError, match="--grade-column"):
        read_labels(path)
    assert tuple(read_grades(path, grade=name).values()) == values


@pytest.mark.parametrize("values", [("0", "2", "4"), ("1", "3", "5"), ("benign", "GG3", "4+4")])
def test_read_labels_accepts_vague_column_with_unambiguous_values(write_table, values):
    path = write_table("id,grade", *(f"s{index},{value}" for index, value in enumerate(values)))
    assert len(read_grades(path)) == 3


def test_read_labels_ignores_superseded_corrections(write_table):
    table = read_labels(
        write_table(
            "slide_id,isup_grade,patient_id,model_said,read_at,superseded",
            *("a,5,P,1,noon,True", "a,1,P,1,noon,", "b,4,,1,noon,True", "c,2,,1,noon,False"),
        )
    )
    assert [(x.slide_id, x.grade, x.patient) for x in table.labels] == [
        ("a", 1, "P"),
        ("c", 2, None),
    ]
    assert table.notes == ["2 rows ignored as superseded."]


def test_read_labels_round_trips_ids_that_look_like_code(tmp_path):
    ids = ["=1+1", "'=x", "-2", "@a", "<b>", "../up", 'a,"b"', "line\nbreak", "'plain"]
    write_csv(tmp_path / "t.csv", ["id", "isup"], [{"id": name, "isup": 1} for name in ids])
    assert list(read_grades(tmp_path / "t.csv")) == ids


def test_read_labels_reads_dataframe_like_its_csv(tmp_path):
    frame = pd.DataFrame(
        {
            "slide_id": ["007", "b", "c"],
            "isup": [2, None, 0],
            "patient": pd.array([7, 8, 7], "Int64"),
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    expected = read_labels(tmp_path / "t.csv")
    assert [(x.slide_id, x.patient) for x in expected.labels] == [("007", "7"), ("c", "7")]
    for source in (frame, frame.set_index("slide_id")):
        table = read_labels(source)
        assert (table.labels, table.notes, table.path) == (expected.labels, expected.notes, None)
    with pytest.raises(TableError, match="path or a DataFrame; got dict"):
        read_labels({"a": 1})


def test_read_labels_rejects_subgroup_with_too_many_values(write_table):
    path = write_table("id,isup,psa", *(f"s{index},1,{index / 10}" for index in range(101)))
    with pytest.raises(TableError, match="--subgroup 'psa' has 101 different values"):
        read_labels(path, ColumnConfig(subgroups=("psa",)))


def test_digest_record_has_only_the_fields_of_stored_run_ids():
    label = Label("a", 1, patient="P", case="C", subgroups=(("age", "old"),))
    expected = {"slide_id": "a", "grade": 1, "patient": "P"}
    assert label.to_digest_record() == expected | dict.fromkeys(
        ("score", "group", "centre", "mpp", "fold")
    )


def test_resolve_columns_accepts_one_name_or_several():
    columns = resolve_columns({"subgroup": "age", "reader_column": ["A", "B"]})
    assert (columns.subgroups, columns.readers) == (("age",), ("A", "B"))


def test_match_slides_names_and_counts_both_sides(write_table):
    table = read_labels(write_table("id,isup", "a,1", "7,1", "B,1", "unlabelled,"))
    match = match_slides(table, ["a", "007", "b", "unlabelled"])
    assert [label.slide_id for label in match.labels] == ["a"]
    rows, slides, numbers, letter_case = match.notes
    assert (rows, slides) == ("2 rows without a slide: 7, B.", "2 slides without a row: 007, b.")
    assert "7 for 007" in numbers
    assert "B for b" in letter_case
    assert match.left_out == {"without_slide": 2, "without_label": 2, "with_unusable_label": 1}
    with pytest.raises(TableError, match=r"no row matches.*spreadsheet"):
        match_slides(table, ["007"])


def test_match_slides_accepts_id_that_ends_in_slide_suffix(write_table):
    table = read_labels(write_table("id,isup", "a,1", "a.png,2", "b.png,3"))
    labels = match_slides(table, ["a", "a.png", "b.png"]).labels
    assert {x.slide_id: x.grade for x in labels} == {"a": 1, "a.png": 2, "b.png": 3}


def test_read_slide_metadata_prefers_case_to_patient(write_table):
    path = write_table("slide,patient,accession,mpp,lot", "a,P,S1,0.5,x", "b,P,S2,,y")
    expected = {"a": SlideMetadata(0.5, "S1"), "b": SlideMetadata(None, "S2")}
    assert read_slide_metadata(path) == expected
    assert read_slide_metadata(path, ColumnConfig(case="lot"))["b"].case == "y"
    assert read_slide_metadata(write_table("slide,case,patient", "a,,P"))["a"].case == "P"


def test_read_slide_metadata_gives_one_entry_for_id_with_suffix(write_table):
    path = write_table("slide,case", "s1.tiff,A", "s2.svs,A", "s2,A", "core.png,B")
    assert list(read_slide_metadata(path, slide_ids=["s2", "core.png"])) == ["s1", "s2", "core.png"]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["slide,mpp", "a,40x"], "mpp of a"),
        (["slide,mpp", "a,0.5", "a,0.25"], "listed earlier"),
        (["slide,patient,case", "a,P,1", "b,Q,1"], "several patients: 1"),
    ],
)
def test_read_slide_metadata_rejects_contradictions(write_table, lines, cause):
    with pytest.raises(TableError, match=cause):
        read_slide_metadata(write_table(*lines))


def test_read_labels_reads_sicap_workbook(real_data):
    labels = read_labels(real_data / "sicap" / "wsi_labels.xlsx").labels
    assert Counter(x.grade for x in labels) == dict(enumerate([36, 14, 22, 23, 18, 42]))
    assert len({label.patient for label in labels}) == 95

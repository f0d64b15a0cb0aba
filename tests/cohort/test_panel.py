import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gleason.cohort.labels import ColumnConfig, read_labels
from gleason.errors import TableError

panels = st.lists(
    st.tuples(st.integers(0, 5), *[st.none() | st.integers(0, 5)] * 3), min_size=1, max_size=6
)


@settings(max_examples=15)
@given(panels)
def test_long_and_wide_panels_give_median_rounded_up(rows):
    rows = [(2, 2, 2, 2), *rows]
    wide = pd.DataFrame(rows, columns=[f"Pathologist {name}" for name in "ABCD"], dtype=float)
    wide = wide.rename_axis("slide_id")
    long = wide.reset_index().melt("slide_id", var_name="reader", value_name="isup").dropna()
    labels = read_labels(wide).labels
    assert labels == read_labels(long).labels
    assert [label.grade for label in labels] == np.ceil(wide.median(axis=1)).tolist()
    for label, (_, grades) in zip(labels, wide.iterrows(), strict=True):
        assert dict(label.readings) == grades.dropna().to_dict()
        expected = grades.value_counts(normalize=True).reindex(range(6), fill_value=0).tolist()
        assert label.grade_distribution == (None if 1 in expected else pytest.approx(expected))


def test_panel_score_needs_agreement_at_the_median(write_table):
    rows = ["a,A,3+5", "a,B,3+5", "a,C,3+3", "b,A,3+5", "b,B,4+4"]
    labels = read_labels(write_table("id,rater,gleason", *rows)).labels
    assert [(label.grade, label.score) for label in labels] == [(4, (3, 5)), (4, None)]


def test_reader_columns_can_be_named(write_table):
    wide = write_table("id,Ng,Roy", "a,0,1")
    assert read_labels(wide, ColumnConfig(readers=("Ng", "Roy"))).labels[0].grade == 1
    long = write_table("id,who,isup", "a,Ng,0", "a,Roy,1", "b,Ng,2", "b,Roy,4", "c,Ng,1")
    assert [x.grade for x in read_labels(long, ColumnConfig(readers=("who",))).labels] == [1, 3, 1]
    with pytest.raises(TableError, match=r"2 of 3 slides.*--reader-column"):
        read_labels(long)


def test_wide_panel_joins_columns_of_one_reader_and_skips_others(write_table):
    header = "id,reader1_isup,reader1_gleason,reader1_confidence,ISUP (reader 2)"
    table = read_labels(write_table(header, "a,2,7,5,3", "b,1,6,5,ASAP", "c,0,0,5,0"))
    assert table.labels[0].readings == (("ISUP (reader 2)", 3), ("reader1_isup", 2))
    assert table.notes == ["1 reading left out as invalid: 'ISUP (reader 2)' on b (row 3)."]


def test_consensus_column_beside_readers_is_the_reference(write_table):
    (label,) = read_labels(write_table("id,isup_grade,reader_1,reader_2", "a,4,1,2")).labels
    assert (label.grade, len(label.readings), label.grade_distribution) == (4, 2, None)


def test_one_reader_per_slide_is_not_a_panel(write_table):
    labels = read_labels(write_table("id,pathologist,isup", "a,Ng,1", "b,,2")).labels
    assert [label.readings for label in labels] == [(), ()]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["a,A,1", "a,A,2"], "second, different grade"),
        (["a,A,1", ",B,2"], "no slide id in 1 row: row 3"),
        (["a,A,1", "b,,1", "a,B,2", "b,,2"], "no reader in 2 rows"),
    ],
)
def test_long_panel_rejects_ambiguous_rows(write_table, rows, cause):
    with pytest.raises(TableError, match=cause):
        read_labels(write_table("id,reader,isup", *rows))

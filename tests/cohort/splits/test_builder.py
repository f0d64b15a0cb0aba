from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.cohort.labels import Label
from gleason.cohort.splits.builder import SplitConfig, build_splits
from gleason.cohort.splits.groups import group_slides, resolve_group
from gleason.errors import SettingsError, TableError

COHORT = [
    Label(f"s{i}", i // 2 % 6, patient=f"p{i // 2}", centre="AB"[i // 60]) for i in range(120)
]


def split_cohort(labels=COHORT, **options):
    return build_splits(labels, SplitConfig(**{"validation_fraction": 0.1} | options))


@st.composite
def draw_cohort(draw):
    patients = draw(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), min_size=8))
    return [
        Label(f"{patient}-{slide}", grade, patient=str(patient), centre=draw(st.sampled_from("AB")))
        for patient, grades in enumerate(patients)
        for slide, grade in enumerate(grades)
    ]


@given(draw_cohort(), st.integers(2, 5), st.integers(0, 9))
def test_build_splits_tests_each_slide_once_and_separates_patients(labels, folds, seed):
    result = split_cohort(labels, fold_count=folds, seed=seed).folds
    ids = sorted(label.slide_id for label in labels)
    assert sorted(slide for fold in result for slide in fold.test) == ids
    for fold in result:
        partitions = (fold.train, fold.validation, fold.test)
        patients = [{slide.split("-")[0] for slide in partition} for partition in partitions]
        assert all(patients)
        assert sum(map(len, patients)) == len(set.union(*patients))
        assert sorted(sum(partitions, ())) == ids


@given(draw_cohort(), st.randoms(use_true_random=False))
def test_build_splits_ignores_patient_order_and_validation_fraction(labels, rng):
    order = {label.patient: rng.random() for label in labels}
    shuffled = sorted(labels, key=lambda label: order[label.patient])
    other = split_cohort(shuffled, validation_fraction=0).folds
    assert [fold.test for fold in split_cohort(labels).folds] == [fold.test for fold in other]
    assert not any(fold.validation for fold in other)


def test_build_splits_stratifies_by_grade_and_centre_with_seed():
    strata = {label.slide_id: (label.grade, label.centre) for label in COHORT}
    for fold in split_cohort().folds:
        assert Counter(strata[slide] for slide in fold.test) == dict.fromkeys(strata.values(), 2)
    assert split_cohort().folds != split_cohort(seed=1).folds


def test_build_splits_makes_one_fold_80_20():
    (fold,) = split_cohort(fold_count=1, validation_fraction=0.25).folds
    assert (len(fold.train), len(fold.validation), len(fold.test)) == (72, 24, 24)


@pytest.mark.parametrize("seed", range(5))
def test_build_splits_trains_every_fold_on_rare_grade(seed):
    labels = [Label(f"s{i}", 5 if i < 2 else i % 3, centre="AB"[i % 2]) for i in range(40)]
    assert all({"s0", "s1"} & set(fold.train) for fold in split_cohort(labels, seed=seed).folds)


@pytest.mark.parametrize(("slides", "folds"), [(8, 5), (4, 2), (2, 1)])
def test_build_splits_rejects_too_few_patients(slides, folds):
    with pytest.raises(TableError, match="Add patients"):
        split_cohort(COHORT[:slides], fold_count=folds)


def test_group_slides_merges_transitively():
    links = [("P", None), ("P", "G"), ("Q", "G"), (None, None), ("G", None)]
    labels = [Label(s, 0, patient=p, group=g) for s, (p, g) in zip("abcde", links, strict=True)]
    groups = group_slides(labels, [{"c", "unlabelled"}, {"unlabelled", "d"}])
    assert groups == dict.fromkeys("abcd", "a") | {"e": "e"}


def test_resolve_group_accepts_column_or_table(tmp_path):
    (tmp_path / "g.csv").write_text("image_id,group_id\na,0\nb,0\nc,1\nd,\n")
    assert resolve_group(tmp_path / "g.csv") == (None, [{"a", "b"}, {"c"}])
    assert resolve_group("block") == ("block", [])


def test_description_states_missing_patient_column():
    assert "no patient" not in split_cohort().description.lower()
    assert (
        "no patient column" in split_cohort([replace(x, patient=None) for x in COHORT]).description
    )


def test_leave_centre_out_omits_tested_patient_at_other_centre():
    labels = [*COHORT, Label("moved", 0, patient="p0", centre="B")]
    first, second = split_cohort(labels, leave_centre_out=True).folds
    assert set(first.test) == {f"s{i}" for i in range(60)}
    assert "moved" not in first.partitions
    assert "s0" not in second.partitions


def test_splits_file_round_trips(tmp_path):
    labels = [*COHORT, Label("=1+1", 0), Label("core.png", 1)]
    split_cohort(labels).write(tmp_path / "s.csv")
    assert (
        split_cohort(labels, splits_file=tmp_path / "s.csv", seed=3).folds
        == split_cohort(labels).folds
    )


def test_fold_column_is_followed_and_checked():
    labels = [replace(label, fold=str(i // 40)) for i, label in enumerate(COHORT)]
    assert set(split_cohort(labels).folds[2].test) == {f"s{i}" for i in range(80, 120)}
    with pytest.raises(TableError, match=r"leak.*s0 .* s1 "):
        split_cohort([replace(labels[0], fold="1"), *labels[1:]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,split\ns0,train\ns1,val\ns2,test", "leak"),
        ("id,split\ns0,train\ns2,val", "test partition"),
        ("id,fold\ns0,0\ns2,1\ns4,-1", "negative fold"),
        ("id,split\ns0,train\ns2,holdout", "holdout"),
        ("id,fold_0,fold_1\ns0,test,test\ns2,train,train", "one fold only"),
    ],
)
def test_invalid_splits_file_is_rejected(tmp_path, text, cause):
    (tmp_path / "s.csv").write_text(text)
    with pytest.raises(TableError, match=cause):
        split_cohort(splits_file=tmp_path / "s.csv")


def test_fold_count_that_contradicts_other_folds_is_rejected():
    labels = [replace(label, fold=str(i // 40)) for i, label in enumerate(COHORT)]
    assert len(split_cohort(labels, fold_count=3).folds) == 3
    with pytest.raises(SettingsError, match=r"--folds is 5, but .* column defines 3 folds"):
        split_cohort(labels, fold_count=5)
    with pytest.raises(SettingsError, match="--leave-centre-out defines 2 folds"):
        split_cohort(fold_count=5, leave_centre_out=True)


def test_declared_test_ids_are_supplied_slides_that_never_train(tmp_path):
    labels = [replace(x, fold="test" if i < 2 else "train") for i, x in enumerate(COHORT)]
    assert split_cohort(labels).declared_test_ids == {"s0", "s1"}
    assert not split_cohort(fold_count=1).has_declared_test_set
    for fold_count, expected in ((1, 24), (2, 0)):
        split_cohort(fold_count=fold_count).write(tmp_path / "s.csv")
        assert len(split_cohort(splits_file=tmp_path / "s.csv").declared_test_ids) == expected


def test_description_holds_no_slide_id_centre_or_file_name(tmp_path):
    labels = [Label(f"private{i}", i % 6, centre=f"private{'AB'[i % 2]}") for i in range(12)]
    path = tmp_path / "private.csv"
    path.write_text("id,split\nprivate0,train\nprivate1,train\nprivate2,test")
    supplied = split_cohort(labels, splits_file=path)
    by_centre = split_cohort(labels, leave_centre_out=True)
    assert "private" not in supplied.description + by_centre.description
    assert "No fold uses 9 slides." in supplied.description
    notes = " ".join(supplied.notes + by_centre.notes)
    assert all(name in notes for name in ("private.csv", "private3", "privateB"))

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.cohort.tables.notation import ANY_GRADE, join_patterns, parse_grade

GROUPS = {(3, 3): 1, (3, 4): 2, (4, 3): 3, (4, 4): 4, (3, 5): 4, (5, 3): 4, (4, 5): 5, (5, 4): 5}
GROUPS[5, 5] = 5
SCORE_FORMS = ["{p}+{s}", "{p} + {s} = {t}", "{t} ({p}+{s})", "Gleason {p}+{s}", "GG{g} ({p}+{s})"]
GROUP_FORMS = ["{g}", "{g}.0", "{g},0", "{g}e0", "GG{g}", "ISUP {g}", "ISUP grade group {g}"]
spellings = st.sampled_from([str, str.upper, str.lower, " {} ".format, "{}.".format])


@given(st.sampled_from(list(GROUPS)), st.sampled_from(SCORE_FORMS), spellings, st.booleans())
def test_parse_grade_reads_every_score_notation(score, form, spell, gleason_column):
    text = spell(form.format(p=score[0], s=score[1], t=sum(score), g=GROUPS[score]))
    constraint = parse_grade(text, gleason_column=gleason_column)
    assert (constraint.grade, constraint.score) == (GROUPS[score], score)


@given(st.integers(0, 5), st.sampled_from(GROUP_FORMS), spellings)
def test_parse_grade_reads_every_group_notation(grade, form, spell):
    assert parse_grade(spell(form.format(g=grade))).grade == grade


@pytest.mark.parametrize(
    ("text", "grades"),
    [
        *((text, {0}) for text in ("0", "-0.0", "0+0", "negative", "Benign")),
        *(("7a", {2}), ("7 b", {3}), ("7", {2, 3}), ("6", {1}), ("8", {4}), ("10", {5})),
        *(("3+4=8", set()), ("GG2 (4+3)", set()), ("\uff13\uff0b\uff14", {2})),
    ],
)
def test_parse_grade_returns_allowed_groups(text, grades):
    assert parse_grade(text).grades == grades


@pytest.mark.parametrize(
    "text",
    ["2.5", "-1", "11", "2-3", "2?", "<2", "3,3", "3+2", "3+4+5", "0+4", "Gleason 4", "not benign"],
)
def test_parse_grade_rejects_other_text(text):
    assert parse_grade(text) is None


@pytest.mark.parametrize("text", ["", " ", "NA", "n/a", "NaN"])
def test_parse_grade_allows_any_grade_for_missing_value(text):
    assert parse_grade(text) == ANY_GRADE


def test_parse_grade_rejects_bare_pattern_in_gleason_column():
    assert parse_grade("4", gleason_column=True) is None


@pytest.mark.parametrize("patterns", [("4", ""), ("", "4"), ("0", "4"), ("0", ""), ("", "0")])
def test_join_patterns_does_not_complete_half_a_score(patterns):
    assert parse_grade(join_patterns(*patterns), gleason_column=True) is None


@pytest.mark.parametrize("gleason_column", [False, True])
def test_parse_grade_is_benign_only_for_zeros(gleason_column):
    texts = ["".join(text) for text in product("01347+ -.n", repeat=3)]
    constraints = {text: parse_grade(text, gleason_column=gleason_column) for text in texts}
    benign = {text for text, value in constraints.items() if value and value.grades == {0}}
    assert {"0+0", " 0 ", "0.0"} <= benign
    assert all("0" in text and not set(text) & set("1347n") for text in benign)

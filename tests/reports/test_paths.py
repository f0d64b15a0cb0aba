import re

from hypothesis import given
from hypothesis import strategies as st

from gleason.reports.paths import sanitise_file_name
from tests.helpers.graded import AWKWARD_IDS


@given(st.text(max_size=500) | st.sampled_from(AWKWARD_IDS))
def test_sanitise_file_name_gives_short_ascii_name(text):
    assert re.fullmatch(r"[A-Za-z0-9_~-]{1,75}", sanitise_file_name(text))


def test_sanitise_file_name_is_unique_ignoring_case():
    ids = {*AWKWARD_IDS, "a_b", "x" * 401, *map(sanitise_file_name, AWKWARD_IDS)}
    assert len({sanitise_file_name(text).lower() for text in ids}) == len(ids)


def test_sanitise_file_name_keeps_simple_id_unless_reserved():
    assert sanitise_file_name("006f6aa3") == "006f6aa3"
    assert sanitise_file_name("con") != "con"

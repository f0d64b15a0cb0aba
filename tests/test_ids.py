import pytest

from gleason.ids import parse_slide_id


@pytest.mark.parametrize(
    ("name", "slide_id"),
    [
        ("007.SVS", "007"),
        ("S24.1", "S24.1"),
        ("S24.1 Mu\N{COMBINING DIAERESIS}ller (A).tiff", "S24.1 Müller (A)"),
        ("core.ome.tif", "core"),
        ("core.h5", "core"),
        ("core.svs.tiff", "core.svs"),
    ],
)
def test_parse_slide_id_strips_one_known_suffix(name, slide_id):
    assert parse_slide_id(name) == slide_id

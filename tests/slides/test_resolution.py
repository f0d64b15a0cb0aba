import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.errors import SlideError
from gleason.slides.readers.ome import parse_ome_images
from gleason.slides.resolution import parse_length_unit, resolve_mpp

MICRO_SIGN, GREEK_MU = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"


@pytest.mark.parametrize(
    "stored_mpp", [None, (0.00499,) * 2, (352.8,) * 2, (1000,) * 2, (math.nan,) * 2, (0.25, 0.5)]
)
def test_resolve_mpp_requires_override_for_missing_or_false_value(stored_mpp):
    with pytest.raises(SlideError, match=r"^a\.svs: .*--slide-mpp"):
        resolve_mpp("a.svs", stored_mpp, None)
    assert resolve_mpp("a.svs", stored_mpp, 0.5) == 0.5


@pytest.mark.parametrize("mpp", [0, -1, 40, math.inf, math.nan])
def test_resolve_mpp_rejects_implausible_override(mpp):
    with pytest.raises(SlideError, match=r"must be between 0\.05 and 32"):
        resolve_mpp("a.svs", (0.5, 0.5), mpp)


@pytest.mark.parametrize(
    ("microns", "units"),
    [
        (1, ["um", "micron", "Microns", "micrometers", "micrometre", "\\u00B5m", "\\u03bcm"]),
        (1, [f"{MICRO_SIGN}m", f"{GREEK_MU}m", f"{MICRO_SIGN}m".encode().decode("latin-1")]),
        (25_400, ["in", "inch"]),
        (None, ["pixel", "", "dpi", "minute"]),
    ],
)
def test_parse_length_unit_accepts_common_spellings(microns, units):
    assert [parse_length_unit(unit) for unit in units] == [microns] * len(units)


@given(
    st.floats(0.05, 32),
    st.sampled_from([(f"{MICRO_SIGN}m", 1), ("nm", 1e3), ("mm", 1e-3), ("m", 1e-6)]),
)
def test_parse_ome_images_converts_units(mpp, unit_and_factor):
    unit, factor = unit_and_factor
    sizes = " ".join(
        f'Size{axis}="1" PhysicalSize{axis}="{mpp * factor}" PhysicalSize{axis}Unit="{unit}"'
        for axis in "XY"
    )
    [image] = parse_ome_images(f'<OME xmlns="urn:ome"><Image><Pixels {sizes}/></Image></OME>')
    assert image.mpp == pytest.approx((mpp, mpp))


@pytest.mark.parametrize("attributes", ['PhysicalSizeX="a"', 'PhysicalSizeXUnit="pixel"', "<"])
def test_parse_ome_images_gives_no_mpp_for_invalid_size(attributes):
    xml = f'<OME><Image><Pixels SizeX="1" SizeY="1" {attributes}/></Image></OME>'
    assert not any(image.mpp for image in parse_ome_images(xml))

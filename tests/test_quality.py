import pytest

from gleason.quality import Quality, check_sharpness, fit_min_sharpness


def test_fit_min_sharpness_ignores_outliers_and_missing_values():
    assert fit_min_sharpness([None, 1.0, *[3.0] * 39]) == pytest.approx(2.7)
    assert fit_min_sharpness([None]) is None


@pytest.mark.parametrize(
    ("quality", "min_sharpness"), [(None, 3), (Quality(1), 3), (Quality(1, sharpness=1), None)]
)
def test_check_sharpness_passes_when_either_value_is_unknown(quality, min_sharpness):
    assert check_sharpness(quality, min_sharpness) == []

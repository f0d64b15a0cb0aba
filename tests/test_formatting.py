import pytest

from gleason import formatting


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (formatting.format_truncated_list, (range(1203), 2), "0, 1 and 1,201 more"),
        (formatting.format_alternatives, (["a", "b", "c"],), "a, b or c"),
        (formatting.format_alternatives, (["a"],), "a"),
        (formatting.format_count, (1, "slide"), "1 slide"),
        (formatting.format_interval, (0.25, float("nan")), "0.250 to undefined"),
        (formatting.format_probability, (0.996,), ">99%"),
        (formatting.format_probability, (0.004,), "<1%"),
        (formatting.format_quantity, (0.04, " mm"), "<0.1 mm"),
        (formatting.format_quantity, (0, "%"), "0%"),
    ],
)
def test_formatter_gives_expected_text(function, arguments, expected):
    assert function(*arguments) == expected

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gleason.pathology.cores import has_mismatched_sections, measure_pieces


def rasterise_shape(is_tissue, size=100):
    """Return the tile positions and tissue fractions of the shape `is_tissue(x, y)`."""
    y, x = (np.mgrid[: 4 * size, : 4 * size] + 0.5) / 4 - size / 2
    fractions = is_tissue(x, y).reshape(size, 4, size, 4).mean((1, 3))
    rows, columns = np.nonzero(fractions >= 0.1)
    return np.c_[columns, rows] + 0.5 - size / 2, fractions[rows, columns]


def make_strip(length, x=0, y=0):
    return np.array([(x + i, y + j) for j in range(length) for i in range(4)], float)


def measure(cells, classes, tissue=None, max_gap=8):
    tissue = np.ones(len(cells)) if tissue is None else tissue
    return measure_pieces(cells, tissue, classes.astype(int), max_gap)


def get_lengths(pieces):
    return np.array([(piece.tumour_length, piece.length) for piece in pieces])


@given(st.floats(0, np.pi), st.integers(20, 80))
def test_measure_pieces_gives_straight_length_at_any_angle(angle, length):
    cos, sin = np.cos(angle), np.sin(angle)
    cells, tissue = rasterise_shape(
        lambda x, y: (abs(x * cos + y * sin) < length / 2) & (abs(y * cos - x * sin) < 3)
    )
    (piece,) = measure(cells, cells @ [cos, sin] > 0, tissue)
    assert (piece.tumour_length, piece.length) == pytest.approx((length / 2, length), abs=1.1)


@pytest.mark.parametrize("radius", [20, 40])
@pytest.mark.parametrize("angle", [1.5, np.pi, 5])
def test_measure_pieces_follows_curved_core(radius, angle):
    cells, tissue = rasterise_shape(
        lambda x, y: (abs(np.hypot(x, y) - radius) < 3) & (abs(np.arctan2(y, x)) < angle / 2)
    )
    (piece,) = measure(cells, cells[:, 1] > 0, tissue)
    assert piece.length == pytest.approx(radius * angle, abs=2)
    assert piece.tumour_length / piece.length == pytest.approx(0.5, abs=0.02)

    points, is_tumour = piece.trace_centre_line()
    assert np.hypot(*points.T) == pytest.approx(radius, abs=1.5)
    segment_lengths = np.hypot(*np.diff(points, axis=0).T)
    assert segment_lengths[is_tumour[:-1]].sum() == pytest.approx(piece.tumour_length, rel=0.01)
    assert points[is_tumour, 1].min() > -1


@pytest.mark.parametrize(("second_focus", "expected"), [(10, 13), (11, 6)])
def test_measure_pieces_fills_only_short_gaps(second_focus, expected):
    cells = make_strip(30)
    is_tumour = np.isin(cells[:, 1], [0, 1, 2, *range(second_focus, second_focus + 3)])
    (piece,) = measure(cells, is_tumour, max_gap=7.5)
    assert (piece.tumour_length, piece.length) == pytest.approx((expected, 30), abs=0.01)


def test_measure_pieces_counts_fragments_that_lie_end_to_end():
    cells = np.concatenate([make_strip(21), make_strip(20, y=10**9)])
    pieces = measure(cells, cells[:, 1] < 5)
    assert get_lengths(pieces).ravel() == pytest.approx([5, 21, 0, 20], abs=0.01)
    assert all(piece.counted for piece in pieces)
    assert not has_mismatched_sections(pieces, min_core_length=16)


def test_measure_pieces_counts_most_involved_parallel_section():
    cells = np.concatenate([make_strip(30), make_strip(28, x=10), make_strip(31, x=20, y=3)])
    tumour_end = np.select([cells[:, 0] < 10, cells[:, 0] < 20], [6, 9], 0)
    pieces = measure(cells, cells[:, 1] < tumour_end)
    assert get_lengths(pieces).ravel() == pytest.approx([0, 31, 6, 30, 9, 28], abs=0.01)
    assert [piece.counted for piece in pieces] == [False, False, True]


@pytest.mark.parametrize(
    ("second_length", "tumour_rows", "tumour_class", "expected"),
    [
        pytest.param(39, range(1, 15), 1, False, id="matching section"),
        pytest.param(40, range(0), 1, True, id="benign core"),
        pytest.param(40, range(24, 40), 1, True, id="tumour at the other end"),
        pytest.param(40, range(16), 3, True, id="other pattern"),
        pytest.param(24, range(10), 1, True, id="shorter core"),
        pytest.param(6, range(0), 1, False, id="fragment"),
    ],
)
def test_has_mismatched_sections_compares_pieces_side_by_side(
    second_length, tumour_rows, tumour_class, expected
):
    first, second = make_strip(40), make_strip(second_length, x=12)
    classes = np.r_[first[:, 1] < 16, tumour_class * np.isin(second[:, 1], tumour_rows)]
    pieces = measure(np.concatenate([first, second]), classes)
    assert has_mismatched_sections(pieces, min_core_length=16) == expected


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.booleans()), min_size=1))
def test_measure_pieces_never_gives_more_tumour_than_tissue(tiles):
    tiles = np.array(tiles)
    pieces = measure(tiles[:, :2].astype(float), tiles[:, 2])
    assert any(piece.counted for piece in pieces)
    for piece in pieces:
        assert 0 <= piece.tumour_length <= piece.length + 1e-9 < np.inf
        assert piece.length >= 1 - 1e-9
        assert np.isfinite(piece.trace_centre_line()[0]).all()

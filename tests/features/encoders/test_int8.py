import torch
from hypothesis import given
from hypothesis import strategies as st

from gleason.features.encoders.int8 import round_preserving_sums


@given(st.integers(0, 2**32), st.integers(1, 300))
def test_round_preserving_sums_bounds_element_and_row_errors(seed, row_length):
    generator = torch.Generator().manual_seed(seed)
    rows = 254 * torch.rand(4, row_length, generator=generator, dtype=torch.float64) - 127
    rounded = round_preserving_sums(rows)
    assert torch.equal(rounded, rounded.round())
    assert (rounded - rows).abs().max() < 1
    assert (rounded.sum(1) - rows.sum(1)).abs().max() <= 0.5

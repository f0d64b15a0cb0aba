import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gleason.slides.readers.base import Level, Reader
from gleason.slides.slide import Slide
from tests.helpers.images import draw_stained_image


class RecordingReader(Reader):
    def __init__(self, image, downsamples=(1,)):
        height, width, _ = image.shape
        self.levels = [
            Level(int(width / factor), int(height / factor), factor) for factor in downsamples
        ]
        self.image, self.reads = image, []

    def read(self, level, x, y, width, height):
        self.reads.append((level, width * height))
        return self.image[y : y + height, x : x + width]


IMAGE = draw_stained_image(200, 300)


@pytest.mark.parametrize(
    ("downsample", "level"), [(0.7, 0), (3, 0), (4, 1), (15, 1), (16, 2), (99, 2)]
)
def test_read_selects_level_with_tolerance(downsample, level):
    reader = RecordingReader(IMAGE, (1, 4.0002, 16.003))
    Slide("a", reader, 0.5).read(0, 0, 10 * downsample, 10 * downsample, (10, 10))
    assert reader.reads[0][0] == level


@given(st.integers(-250, 400), st.integers(-250, 400), st.integers(1, 200), st.integers(1, 64))
def test_read_equals_bilinear_resize_of_white_padded_image(x, y, side, size):
    padded = Image.fromarray(np.pad(IMAGE, ((400, 400), (400, 400), (0, 0)), constant_values=255))
    expected = padded.crop((x + 400, y + 400, x + 400 + side, y + 400 + side))
    pixels = Slide("a", RecordingReader(IMAGE), 0.5).read(x, y, side, side, (size, size))
    assert np.array_equal(pixels, expected.resize((size, size), Image.Resampling.BILINEAR))


def test_read_splits_large_box_into_bounded_blocks():
    image = draw_stained_image(2500, 4100, cell=200)
    reader = RecordingReader(image)
    pixels = Slide("a", reader, 0.5).read(0, 0, 4100, 2500, (205, 125))
    expected = Image.fromarray(image).resize((205, 125), Image.Resampling.BILINEAR)
    assert max(pixel_count for _, pixel_count in reader.reads) <= 2048**2
    assert np.abs(pixels.astype(int) - expected).mean() < 0.5

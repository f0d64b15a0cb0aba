"""OpenSlide and the tifffile reader, each compared with the other."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from gleason.errors import SlideError
from gleason.slides.readers.tiff import TiffReader
from gleason.slides.readers.vendor import OpenSlideReader
from gleason.slides.scene import Scene
from gleason.slides.slide import Slide
from tests.helpers.images import corrupt_tiles, draw_core, write_sparse, write_test_slide

parametrize_readers = pytest.mark.parametrize("reader", [TiffReader, OpenSlideReader])


def test_tiff_reader_matches_openslide_pixels(tmp_path):
    path = write_test_slide(tmp_path, draw_core())
    with closing(TiffReader(path)) as direct, closing(OpenSlideReader(path)) as reference:
        assert direct.levels == reference.levels
        for box in [(0, 201, 199, 700, 300), (1, 33, 50, 400, 101), (2, 0, 0, 128, 64)]:
            assert np.array_equal(direct.read(*box), reference.read(*box))


@parametrize_readers
def test_reader_fills_missing_tiles_with_white(tmp_path, reader):
    with closing(reader(write_sparse(tmp_path / "a.tif", draw_core()))) as sparse:
        assert (sparse.read(0, 0, 0, 600, 256) == 255).all()
        assert sparse.scenes == (Scene(x=256, y=256, width=1792, height=768, qupath_origin=(0, 0)),)


@parametrize_readers
@pytest.mark.parametrize("part", [(0, 1), (0.5, 1)])
def test_corrupt_tile_fails_only_its_own_reads(tmp_path, reader, part):
    path = write_test_slide(tmp_path, draw_core())
    corrupt_tiles(path, [10], part=part)

    def is_readable(column):
        try:
            slide.read(256 * column, 256, 256, 256, (256, 256))
        except SlideError:
            return False
        return True

    with Slide("a", reader(path), 0.5) as slide, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(is_readable, [1, 2, 3, 4] * 8)) == [True, False, True, True] * 8

import numpy as np

from gleason.slides.tiling.mosaic_order import argsort_by_darkness


def test_argsort_by_darkness_is_stable():
    tiles = np.array([255] * 20 + [200, 3, 200], np.uint8)[:, None, None, None]
    order = argsort_by_darkness(np.broadcast_to(tiles, (23, 224, 224, 3)))
    assert order.tolist() == [21, 20, 22, *range(20)]

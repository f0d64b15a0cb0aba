import pytest

from gleason.grades import BENIGN, GleasonScore
from gleason.slides.synthetic import draw_biopsy
from tests.helpers.images import scan_slide


@pytest.mark.parametrize("score", [BENIGN, GleasonScore(3, 4), GleasonScore(5, 5)], ids=str)
def test_draw_biopsy_writes_small_slide_without_quality_notes(tmp_path, score):
    draw_biopsy(tmp_path / "a.tiff", score, 1)
    plan, scan, _ = scan_slide(tmp_path / "a.tiff")
    assert 25 <= len(plan) <= 45
    assert scan.quality.notes == []


def test_draw_biopsy_depends_only_on_seed(tmp_path):
    def draw_bytes(seed):
        draw_biopsy(tmp_path / "a.tiff", GleasonScore(4, 3), seed, length_mm=0.4)
        return (tmp_path / "a.tiff").read_bytes()

    assert draw_bytes(1) == draw_bytes(1) != draw_bytes(2)

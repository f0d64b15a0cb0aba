import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gleason.quality import Quality
from gleason.reports.pages.slide import update_slide_header, write_slide_report
from gleason.reports.paths import get_case_report_path, get_slide_directory
from gleason.results import (
    OUT_OF_DISTRIBUTION_REASON,
    Measurements,
    PieceMeasurement,
    ReaderGrade,
    SlideGrade,
    TileMaps,
)
from gleason.slides.scene import Scene
from gleason.version import __version__
from tests.helpers.graded import CARD, make_grade, make_pattern_maps, write_small_slide

MAPS = make_pattern_maps([(0, 0), (512, 256), (1024, 256)], [0, 1, 2])


@pytest.fixture
def write_report(tmp_path):
    """Writes a report, and returns its HTML body without image data, and its directory's files."""

    def write(grade, maps=None, view=None, card=CARD, **context):
        write_slide_report(tmp_path, grade, card, maps, view, **context)
        directory = tmp_path / get_slide_directory(grade.slide_id)
        body = (directory / "report.html").read_text().partition("<body>")[2]
        return re.sub(r'src="[^"]*"', "", body), {path.name for path in directory.iterdir()}

    return write


def test_slide_report_gives_grade_evidence_and_limits(write_report, tmp_path):
    grade = make_grade(
        "core",
        2,
        gleason_score="3+4",
        review_reasons=("a trace of pattern 5",),
        measurements=Measurements(0.3, 31, 0.04, 12.2),
        quality=Quality(4, blurred_mm2=1),
    )
    page, files = write_report(grade, MAPS, write_small_slide(tmp_path / "core.tiff"), case_id="A")
    for text in (
        *("Gleason score 3+4", "90% grade set: 2", "a trace of pattern 5", "12.2 mm", "31%"),
        *("&lt;0.1 mm", "&lt;1%", "25.0% of the tissue is blurred", "Perineural invasion"),
        *("0123abcd", "0.81", "undefined", "50 µm", "Not a diagnosis", "Case A"),
        *(f"gleason {__version__}", "The grade set lists the grades"),
        "25.0% of the tissue was not assessed, and these features do not record where",
    ):
        assert text in page
    assert re.search(r"Graded \d{4}-\d\d-\d\d", page)
    assert page.count("at high power") == 2
    assert {"heatmap-patterns.jpg", "regions.geojson", "tiles.csv", "thumbnail.jpg"} < files
    assert str(tmp_path) not in page


@pytest.mark.parametrize(
    "details", [{"out_of_distribution": True}, {"review_reasons": (OUT_OF_DISTRIBUTION_REASON,)}]
)
@pytest.mark.parametrize(("grade", "suggestion"), [(0, "no cancer found"), (4, "grade group 4")])
def test_slide_report_heads_out_of_distribution_slide_as_uncertain(
    write_report, tmp_path, details, grade, suggestion
):
    result = make_grade("skin", grade, measurements=Measurements(0, None, 0, 3), **details)
    page, _ = write_report(result, MAPS, write_small_slide(tmp_path / "skin.tiff"))
    assert page.index("<strong>Uncertain</strong>") < page.index(f"suggestion: {suggestion}")
    assert "Grade set: all grades" in page
    text = re.sub(r"<[^>]*>", " ", page)
    assert "%" not in text
    assert "benign" not in text.lower()
    assert "Tumour length" not in text


def test_slide_report_quality_section_mentions_pen_on_glass(write_report):
    page, _ = write_report(make_grade("a", 0, quality=Quality(4, pen_mm2=2.5)))
    assert "Pen marks cover 2.5 mm² of glass" in page
    page, _ = write_report(make_grade("a", 0, quality=Quality(3, ink_mm2=1, pen_mm2=2.5)))
    assert "25.0% of the tissue is hidden by ink" in page
    assert "No tissue was found to be hidden" not in page


def test_slide_report_lists_pieces_and_which_were_counted(write_report):
    pieces = PieceMeasurement(9, 0, counted=False), PieceMeasurement(8, 3, counted=True)
    page, _ = write_report(make_grade("a", 1, measurements=Measurements(pieces=pieces)))
    assert re.search(r"A</th>.*9\.0 mm.*Not counted.*\n.*B</th>.*8\.0 mm.*3\.0 mm.*Counted", page)


def test_slide_report_of_failed_regrade_keeps_no_old_map(write_report, tmp_path):
    scenes = Scene(x=0, y=0, width=512, height=512), Scene(x=512, y=0, width=1024, height=512)
    view = replace(write_small_slide(tmp_path / "core.tiff"), scenes=scenes)
    assert "regions.scene2.geojson" in write_report(make_grade("core", 2), MAPS, view)[1]
    (tmp_path / get_slide_directory("core") / "my notes.txt").touch()
    page, files = write_report(SlideGrade("core", "failed", "It is damaged."))
    assert files == {"report.html", "viewer.json", "my notes.txt"}
    assert "Not graded" in page
    assert "Benign" not in page


def test_slide_report_has_no_map_without_tile_positions(write_report):
    page, files = write_report(make_grade("bag", 1))
    assert "<img" not in page
    assert files == {"report.html", "viewer.json"}


def test_slide_report_draws_attention_on_blank_background(write_report):
    maps = TileMaps(MAPS.coords - 900, 256, {"attention": np.array([1, np.nan, 2], np.float32)})
    page, files = write_report(make_grade("bag", 0), maps)
    assert "heatmap-attention.jpg" in files
    assert page.count("<img") == 1
    assert "not a map of cancer" in page
    assert "Not scored" in page


@pytest.mark.parametrize(
    "coords",
    [[(0, 0)], [(5, 5), (5, 5)], [(0, 0), (1, 0), (2, 0)], [(0, 0), (300_000, 200_000)]],
    ids=["one tile", "duplicate", "dense", "far apart"],
)
def test_slide_report_exports_tumour_of_unusual_tile_layout(write_report, tmp_path, coords):
    maps = make_pattern_maps(coords, [2] * len(coords))
    maps = replace(maps, layers={"attention": np.full(len(coords), np.nan, np.float32)})
    write_report(make_grade("bag", 4), maps)
    assert "Pattern 4" in (tmp_path / get_slide_directory("bag") / "regions.geojson").read_text()


def test_slide_report_omits_only_close_ups_if_file_is_missing(write_report, tmp_path):
    view = write_small_slide(tmp_path / "core.tiff")
    view.source.path.unlink()
    page, _ = write_report(make_grade("core", 2), MAPS, view)
    assert page.count("<img") == 2
    assert "file was not available" in page


def test_slide_report_gives_each_model_caveat_once(write_report):
    card = replace(CARD, synthetic=True, grades_seen=(1, 2, 3, 4))
    caveats = card.get_caveats()
    grade = replace(make_grade("a", 1, review_reasons=tuple(caveats)), message="; ".join(caveats))
    page, _ = write_report(grade, card=card)
    assert page.count("trained on synthetic slides") == 1
    assert page.count("o training slide was benign or grade group 5") == 1
    assert "synthetic" not in write_report(make_grade("a", 1))[0]


def test_update_slide_header_equals_writing_report_anew(tmp_path):
    grade, path = make_grade("a", 5), tmp_path / get_slide_directory("a") / "report.html"
    case_id, reading = r"<!-- end navigation -->\1", ReaderGrade(2, ("<b>Ng",))
    write_slide_report(tmp_path, grade, CARD, MAPS, None, case_id=case_id, reading=reading)
    expected = path.read_text()
    assert get_case_report_path(case_id).as_posix() in expected
    assert "Read by &lt;b&gt;Ng" in expected
    update_slide_header(tmp_path, grade, CARD, None, None)
    assert "Reader" not in path.read_text()
    update_slide_header(tmp_path, grade, CARD, case_id, reading)
    assert path.read_text() == expected


def test_report_modules_import_no_slow_library():
    modules = "gleason.reports.pages.slide, gleason.reports.pages.case"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "pandas", "scipy", "torch"} & set(loaded)

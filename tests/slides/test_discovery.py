import subprocess
import sys

import pytest

from gleason.errors import SlideError
from gleason.files import LOCK_NAME, MANIFEST_NAME
from gleason.slides.discovery import find_slides, list_visible_files


def touch_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_find_slides_skips_masks_system_files_and_companions(tmp_path):
    touch_files(tmp_path, "b.svs", "deep/a.TIFF", "c.png", "d.mrxs", "e.vsi", "labels.csv")
    touch_files(tmp_path, "b_mask.tiff", "._b.svs", ".trash/x.svs", "__MACOSX/y.svs", "d/Data0.dat")
    touch_files(tmp_path, "d/preview.jpg", "f_x0.jpg")
    (tmp_path / "f.vms").write_text("[Virtual Microscope Specimen]\nImageFile=f_x0.jpg\n")
    sources = find_slides([tmp_path])
    assert [source.slide_id for source in sources] == list("abcdef")
    assert tmp_path / "d/Data0.dat" in sources[3].files


def test_find_slides_rejects_duplicate_id(tmp_path):
    touch_files(tmp_path, "one/a.svs", "two/a.tiff")
    with pytest.raises(SlideError, match="both slide 'a'"):
        find_slides([tmp_path])


def test_find_slides_counts_file_reached_twice_once(tmp_path):
    touch_files(tmp_path, "a.svs")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(find_slides([tmp_path, tmp_path / "a.svs"])) == 1


def test_find_slides_counts_differently_named_link_separately(tmp_path):
    touch_files(tmp_path, "a.svs")
    (tmp_path / "b.svs").symlink_to(tmp_path / "a.svs")
    assert [source.slide_id for source in find_slides([tmp_path])] == ["a", "b"]


def test_find_slides_rejects_missing_path_but_not_empty_directory(tmp_path):
    assert find_slides([tmp_path]) == []
    with pytest.raises(SlideError, match="no such file"):
        find_slides([tmp_path / "absent"])


@pytest.mark.parametrize("marker", [LOCK_NAME, MANIFEST_NAME])
@pytest.mark.parametrize("output_name", [".", "results", "2026/results"])
def test_discovery_skips_own_outputs(tmp_path, marker, output_name):
    outputs = "overlays/a.jpg", "reports/slides/a/map.png", "features/0f/a.h5", "checkpoints/0.npy"
    touch_files(tmp_path / output_name, marker, *outputs)
    inputs = {tmp_path / "a.svs", tmp_path / "lab/reports/b.jpg"}
    touch_files(tmp_path, *inputs)
    assert set(list_visible_files(tmp_path)) == inputs
    subdirectories = [path for path in tmp_path.iterdir() if path.is_dir()]
    assert [source.slide_id for source in find_slides(subdirectories)] == ["b"]
    cache_directory = tmp_path / output_name / "features"
    assert list(list_visible_files(cache_directory)) == [cache_directory / "0f/a.h5"]


def write_dicom_header(path, series):
    from pydicom import Dataset

    path.parent.mkdir(exist_ok=True)
    header = Dataset()
    header.SOPClassUID, header.SOPInstanceUID = "1.2.840.10008.5.1.4.1.1.77.1.6", "1.2.3"
    header.SeriesInstanceUID = series
    header.save_as(path, implicit_vr=True, enforce_file_format=True)


def test_find_slides_groups_dicom_series(tmp_path):
    for name, series in {"core/0": "1.1", "core/1": "1.1", "a": "1.2", "b": "1.2"}.items():
        write_dicom_header(tmp_path / f"{name}.dcm", series)
    touch_files(tmp_path, "broken.dcm")
    found = {source.slide_id: len(source.files) for source in find_slides([tmp_path])}
    assert found == {"core": 2, "a": 2, "broken": 1}
    assert find_slides([tmp_path / "core/1.dcm"]) == find_slides([tmp_path / "core"])


@pytest.mark.parametrize(
    ("modules", "heavy"),
    [
        ("discovery scene annotations.paths tiling.config", "numpy cv2 openslide pydicom"),
        (
            "opening tiling.scan readers.tiff",
            "torch scipy sklearn pandas matplotlib shapely wsidicom",
        ),
    ],
)
def test_slide_modules_import_no_heavy_library(modules, heavy):
    imports = ", ".join(f"gleason.slides.{module}" for module in modules.split())
    command = [sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)"]
    assert not set(subprocess.check_output(command, text=True).split()) & set(heavy.split())

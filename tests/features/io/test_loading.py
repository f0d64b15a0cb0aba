import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gleason.errors import FeatureError
from gleason.features.io.loading import find_feature_files, read_tiles
from gleason.features.tileset import TileScale
from gleason.files import LOCK_NAME
from tests.helpers.feature_files import build_trident_attributes, write_h5, write_trident_file

FEATURES = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
COORDS = np.array([[100, 30], [100, 542], [100, 1054], [2007, 11]])
GOLDEN_FEATURES = Path(__file__).parents[2] / "golden" / "features"


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_read_tiles_parses_trident_metadata(tmp_path):
    tiles = read_tiles(write_trident_file(tmp_path / "a.h5", FEATURES, COORDS))
    fingerprint = tiles.fingerprint
    assert (fingerprint.tool, fingerprint.encoder) == ("TRIDENT", "uni_v2")
    assert (fingerprint.tile_mpp, fingerprint.tile_size, tiles.layout.side) == (0.5, 256, 512)
    np.testing.assert_equal((tiles.values, tiles.layout.coords), (FEATURES, COORDS))


def test_read_tiles_gives_trident_millimetres_only_from_known_scale(tmp_path):
    path = write_trident_file(tmp_path / "a.h5", FEATURES, COORDS)
    assert read_tiles(path).tile_scale is None
    assert read_tiles(path, 0.2).tile_scale.size_mm == pytest.approx(0.1024)


@pytest.mark.parametrize("overlap", [0, 64, 128, 192])
def test_tile_scale_gives_same_area_under_any_overlap(tmp_path, overlap):
    positions = np.arange(0, 6144, 512 - 2 * overlap)
    coords = np.stack(np.meshgrid(positions, positions), -1).reshape(-1, 2)
    path = write_trident_file(tmp_path / "a.h5", np.ones((len(coords), 2)), coords, overlap=overlap)
    tiles = read_tiles(path, 0.25)
    assert len(coords) * tiles.tile_scale.stride_mm**2 == pytest.approx((6144 * 0.25e-3) ** 2)
    assert tiles.fingerprint.tile_overlap == overlap


def test_read_tiles_rejects_overlap_of_whole_tile(tmp_path):
    with pytest.raises(FeatureError, match="overlap"):
        read_tiles(write_trident_file(tmp_path / "a.h5", FEATURES, COORDS, overlap=256))


def test_read_tiles_accepts_empty_trident_slide(tmp_path):
    path = write_h5(tmp_path / "a.h5", features=np.zeros(0), coords=np.zeros(0))
    assert len(read_tiles(path).values) == 0


@pytest.mark.parametrize(
    "array", [FEATURES, FEATURES.astype("f2"), FEATURES.astype(">f8"), np.asfortranarray(FEATURES)]
)
def test_read_tiles_reads_numpy_array_in_pt_file(tmp_path, array):
    torch.save(array, tmp_path / "a.pt")
    np.testing.assert_equal(read_tiles(tmp_path / "a.pt").values, array.astype("f4"))


def test_read_tiles_takes_trident_pt_coordinates_from_patches(tmp_path):
    path = tmp_path / "features_uni_v2" / "a.pt"
    attributes = build_trident_attributes(overlap=128)
    write_h5(tmp_path / "patches" / "a_patches.h5", (), attributes, coords=COORDS)
    path.parent.mkdir()
    torch.save(FEATURES, path)
    assert find_feature_files([tmp_path]) == {"a": path}
    layout = read_tiles(path).layout
    assert (layout.coords.tolist(), layout.side, layout.stride) == (COORDS.tolist(), 512, 256)
    torch.save(FEATURES[:3], path)
    assert read_tiles(path).layout is None


@pytest.mark.parametrize("tile_count", [1, 4])
def test_read_tiles_removes_batch_axis_of_published_features(tmp_path, tile_count):
    features, coords = FEATURES[None, :tile_count], COORDS[None, :tile_count]
    tiles = read_tiles(write_h5(tmp_path / "a.h5", features=features, coords=coords))
    np.testing.assert_equal(tiles.values, features[0])
    assert (tiles.layout and tiles.layout.side) == (512 if tile_count > 1 else None)


@pytest.mark.parametrize(
    ("size_attributes", "tile_mpp"),
    [({"tile_size_um": 256.0, "tile_size_px": 128}, 2), ({"tile_size": 256.0}, None)],
    ids=["2.1", "2.0"],
)
def test_read_tiles_takes_stamp_coordinates_as_microns(tmp_path, size_attributes, tile_mpp):
    attributes = {"extractor": "ctranspath", "unit": "um"} | size_attributes
    path = write_h5(tmp_path / "a.h5", attributes, feats=FEATURES.astype("f2"), coords=COORDS * 1.0)
    tiles = read_tiles(path, slide_mpp=0.25)
    assert (tiles.tile_scale, tiles.layout_mpp) == (TileScale(0.256, 0.256), 1)
    assert (tiles.fingerprint.tile_mpp, tiles.values.dtype) == (tile_mpp, "f4")
    np.testing.assert_equal(tiles.layout.coords, COORDS)


def test_find_feature_files_prefers_clam_file_with_coordinates(tmp_path):
    expected = write_h5(tmp_path / "h5_files" / "S1.2.h5", features=FEATURES, coords=COORDS)
    (tmp_path / "pt_files").mkdir()
    torch.save(torch.tensor(FEATURES), tmp_path / "pt_files" / "S1.2.pt")
    assert read_tiles(expected).layout.side == 512
    attributes = {"coords": {"patch_size": 640, "patch_level": 0}}
    write_h5(tmp_path / "patches" / "S1.2.h5", (), attributes, coords=COORDS)
    assert find_feature_files([tmp_path]) == {"S1.2": expected}
    tiles, pt_tiles = read_tiles(expected), read_tiles(tmp_path / "pt_files" / "S1.2.pt")
    assert (tiles.layout.side, tiles.layout.stride) == (640, 512)
    assert (pt_tiles.layout, pt_tiles.fingerprint) == (None, tiles.fingerprint)
    np.testing.assert_equal(pt_tiles.values, FEATURES)


def test_find_feature_files_rejects_duplicate_slide_id(tmp_path):
    create_files(tmp_path, "features_uni/a.h5", "features_resnet50/a.h5")
    with pytest.raises(FeatureError, match="both slide 'a'"):
        find_feature_files([tmp_path])


def test_find_feature_files_skips_caches_below_searched_directory(tmp_path):
    cached = "run/features/0123456789abcdef/removed.h5"
    create_files(tmp_path, "input.npy", f"run/{LOCK_NAME}", cached, "run/checkpoints/memory/a.npy")
    assert list(find_feature_files([tmp_path])) == ["input"]
    for directory in (tmp_path / cached).parents[:2]:
        assert list(find_feature_files([directory])) == ["removed"]


def test_find_feature_files_skips_extract_output_only_among_slides(tmp_path):
    create_files(tmp_path, f"batch/{LOCK_NAME}", "batch/removed.h5")
    assert list(find_feature_files([tmp_path])) == ["removed"]
    create_files(tmp_path, "slide.svs")
    assert find_feature_files([tmp_path]) == {}
    assert list(find_feature_files([tmp_path, tmp_path / "batch"])) == ["removed"]


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_read_tiles_never_runs_pickle(tmp_path):
    payload = FileCreatingPickle(tmp_path / "created")
    torch.save(payload, tmp_path / "a.pt")
    torch.save(np.array([[payload]]), tmp_path / "b.pt")
    torch.save(np.array([[1, 2]], object), tmp_path / "c.pt")
    np.save(tmp_path / "d.npy", np.array([payload]), allow_pickle=True)
    for name in ("a.pt", "b.pt", "c.pt", "d.npy"):
        with pytest.raises(FeatureError, match=name):
            read_tiles(tmp_path / name)
    assert not payload.path.exists()


@pytest.mark.parametrize(
    ("values", "cause"),
    [(FEATURES * np.nan, "NaN"), (FEATURES[0], r"\(8,\)"), (np.array([["a"]]), "numbers")],
)
def test_read_tiles_rejects_invalid_values(tmp_path, values, cause):
    np.save(tmp_path / "S7.npy", values)
    with pytest.raises(FeatureError, match=f"S7.npy.*{cause}"):
        read_tiles(tmp_path / "S7.npy")


def test_read_tiles_rejects_oversized_dataset_unread(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("features", (10**9, 1024), "f4", chunks=(1, 1024))
    with pytest.raises(FeatureError, match="limit"):
        read_tiles(tmp_path / "a.h5")


def test_read_tiles_rejects_own_features_of_other_scale():
    assert read_tiles(GOLDEN_FEATURES / "new0.h5", 0.486).tile_scale == TileScale(0.128, 0.128)
    with pytest.raises(FeatureError, match=r"mpp of 0\.5.*given as 0\.25"):
        read_tiles(GOLDEN_FEATURES / "new0.h5", 0.25)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_read_tiles_detects_any_changed_feature_byte(tmp_path_factory, position, bit_mask):
    path = Path(shutil.copy(GOLDEN_FEATURES / "new0.h5", tmp_path_factory.getbasetemp()))
    with h5py.File(path) as file:
        chunk = file["features"].id.get_chunk_info(0)
    content = bytearray(path.read_bytes())
    content[chunk.byte_offset + int(position * chunk.size)] ^= bit_mask
    path.write_bytes(content)
    with pytest.raises(FeatureError, match="damaged"):
        read_tiles(path)


def test_read_tiles_reads_file_that_caller_has_open(tmp_path):
    with h5py.File(write_h5(tmp_path / "a.h5", features=np.eye(3))):
        np.testing.assert_equal(read_tiles(tmp_path / "a.h5").values, np.eye(3))

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from gleason.features.io.loading import read_tiles
from gleason.features.io.store import read_overview, write_tiles
from gleason.slides.scene import Scene

VERSION_1_FILE = Path(__file__).parents[2] / "golden" / "features" / "new0.h5"


def test_version_1_file_reads_with_defaults_and_released_digest():
    tiles = read_tiles(VERSION_1_FILE)
    assert tiles.unassessed_regions.shape == (0, 5)
    assert tiles.record.get_scenes() == (Scene(x=0, y=0, width=1984, height=1024),)
    assert tiles.fingerprint.digest == "54edaf4181b5ecf0"


def test_write_tiles_stores_version_2_fields_and_no_directory(tmp_path):
    old = read_tiles(VERSION_1_FILE)
    scenes = (Scene(x=0, y=0, width=9, height=9), Scene(x=99, y=0, width=9, height=9))
    quality = replace(old.quality, warnings=("the stain is pale",))
    record = old.record.model_copy(update={"scenes": scenes, "quality": quality})
    regions = np.array([[1, 2, 3, 4, 1]], np.int32)
    path = tmp_path / "a.h5"
    write_tiles(
        path, replace(old, record=record, unassessed_regions=regions), read_overview(VERSION_1_FILE)
    )
    new = read_tiles(path)
    assert (new.record, new.fingerprint.digest) == (record, old.fingerprint.digest)
    np.testing.assert_equal((new.values, new.unassessed_regions), (old.values, regions))
    with h5py.File(path) as file:
        assert file.attrs["gleason_format"] == 2
    assert old.fingerprint.encoder.encode() not in path.read_bytes()

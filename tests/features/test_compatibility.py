import numpy as np
import pytest

from gleason.errors import FeatureError
from gleason.features.compatibility import check_feature_compatibility, describe_incompatibility
from gleason.features.fingerprint import STAIN_NORMALISATION, FeatureDeclaration, Fingerprint
from gleason.features.tileset import TileSet

OWN = Fingerprint(
    tool="gleason",
    encoder="MahmoodLab/UNI2-h",
    weights="aa",
    precision="float",
    tile_mpp=0.5,
    tile_size=256,
)
TRIDENT = Fingerprint(tool="TRIDENT", encoder="uni_v2", tile_mpp=0.5, tile_size=256, tile_overlap=0)
DECLARATION = FeatureDeclaration(encoder="MahmoodLab/UNI2-h", tile_mpp=0.5, tile_size=256)


def override_fields(fingerprint, **values):
    return fingerprint.model_copy(update=values)


def test_check_feature_compatibility_names_dimensions():
    tiles = TileSet(np.zeros((3, 20)), OWN)
    check_feature_compatibility(tiles, OWN, 20, subject="a.h5")
    with pytest.raises(FeatureError, match=r"a\.h5.*expected 16, got 20"):
        check_feature_compatibility(tiles, OWN, 16, subject="a.h5")


def test_check_feature_compatibility_names_stain_option():
    tiles = TileSet(
        np.zeros((3, 20)), override_fields(OWN, stain_normalisation=STAIN_NORMALISATION)
    )
    assert tiles.fingerprint.digest != OWN.digest
    with pytest.raises(FeatureError, match=r"expected off, got on.*--stain-normalisation off"):
        check_feature_compatibility(tiles, OWN, 20, subject="a.h5")


def test_other_precision_is_compatible_only_on_request():
    int8 = override_fields(OWN, precision="int8", int8_ranges="bb")
    assert describe_incompatibility(int8, OWN) == "precision: expected float, got int8"
    assert describe_incompatibility(int8, OWN, "float")
    assert not describe_incompatibility(int8, OWN, "int8")


def test_overlap_is_compared_unless_released_model_lacks_it():
    overlapping = override_fields(TRIDENT, tile_overlap=128)
    released = override_fields(TRIDENT, tile_overlap=None)
    assert describe_incompatibility(overlapping, TRIDENT) == "tile_overlap: expected 0, got 128"
    assert not describe_incompatibility(overlapping, released)
    assert overlapping.digest != TRIDENT.digest == released.digest


@pytest.mark.parametrize(
    ("actual", "difference"),
    [
        (TRIDENT, ""),
        (OWN, ""),
        (override_fields(OWN, encoder="uni2=local-encoder"), ""),
        (override_fields(OWN, encoder="local-encoder"), "encoder"),
        (override_fields(OWN, encoder="bioptimus/H-optimus-0"), "encoder"),
        (override_fields(OWN, tile_mpp=1.0), "tile_mpp"),
        (override_fields(OWN, stain_normalisation=STAIN_NORMALISATION), "stain_normalisation"),
        (override_fields(OWN, tile_size=224), "tile_size"),
        (override_fields(TRIDENT, encoder="gigapath"), "encoder"),
    ],
)
def test_declared_model_accepts_only_matching_features(actual, difference):
    expected = override_fields(TRIDENT, declaration=DECLARATION)
    assert describe_incompatibility(actual, expected).partition(":")[0] == difference


@pytest.mark.parametrize("name", ["/home/ann/net", "uni2=/home/ann/a=b", r"C:\Users\ann\net"])
def test_fingerprint_never_outputs_encoder_directory(name):
    fingerprint = override_fields(OWN, encoder=name)
    difference = fingerprint.describe_difference(override_fields(OWN, weights="bb"))
    assert "ann" not in fingerprint.model_dump_json() + str(fingerprint) + difference
    assert fingerprint.digest == OWN.digest

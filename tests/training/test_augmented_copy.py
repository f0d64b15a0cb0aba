import shutil
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

import gleason
from gleason.cohort.labels import Label
from gleason.errors import FeatureError
from gleason.training.dataset import BagDataset
from gleason.training.manifest import build_manifest

CPU = torch.device("cpu")
pytestmark = pytest.mark.slow


@pytest.fixture
def features(synthetic_run, tmp_path):
    """A copy of the features that `train --slides` extracted."""
    (directory,) = synthetic_run.model.parent.glob("features/*/")
    return shutil.copytree(directory, tmp_path / "features")


def read_dataset(path, name):
    with h5py.File(path) as file:
        return file[name][()]


def build_two_slide_manifest(features):
    paths = {slide_id: features / f"{slide_id}.h5" for slide_id in ("core00", "core01")}
    labels = [Label(slide_id, 0) for slide_id in paths]
    return build_manifest(labels, paths, mask_paths={}, cache_directory=features.parent / "cache")


def test_bag_dataset_keeps_augmented_copy_and_its_cache_apart(features):
    examples = BagDataset([*build_two_slide_manifest(features).entries.values()], CPU, 1 << 30)
    flags = [False, True, False, True]
    for (bag, _), is_augmented in zip(examples.stream([1] * 4, flags), flags, strict=True):
        name = "augmented_features" if is_augmented else "features"
        expected = read_dataset(features / "core01.h5", name)
        np.testing.assert_array_equal(bag.tiles, expected)
        np.testing.assert_array_equal(bag.get_or_compute("copy", bag.tiles.clone), expected)


def test_bag_dataset_ignores_copies_unless_every_slide_has_one(features):
    first, second = build_two_slide_manifest(features).entries.values()
    examples = BagDataset([first, replace(second, has_augmented_copy=False)], CPU, 0)
    ((bag, _),) = examples.stream([0], [True])
    np.testing.assert_array_equal(bag.tiles, read_dataset(first.path, "features"))


def test_build_manifest_reports_invalid_augmented_copy(features):
    with h5py.File(features / "core01.h5", "r+") as file:
        file["augmented_features"][0, 0] = np.nan
    (failure,) = build_two_slide_manifest(features).unusable
    assert (failure.slide_id, "NaN" in failure.message) == ("core01", True)


def test_train_uses_augmented_copy_unless_disabled(synthetic_cohort, features, tmp_path):
    def train(name, **options):
        run = gleason.train(
            synthetic_cohort / "labels.csv",
            features=features,
            out=tmp_path / name,
            folds=1,
            epochs=2,
            **options,
        )
        return gleason.load_model(run.model).predict(features / "core00.h5").probabilities

    default, disabled = train("default"), train("disabled", augmentation="off")
    with h5py.File(features / "core01.h5", "r+") as file:
        del file["augmented_features"]
    with pytest.raises(FeatureError, match=r"1 of 12 feature files.*core01"):
        train("required", augmentation="on")
    with pytest.raises(FeatureError, match="expected off, got on"):
        train("unnormalised", stain_normalisation="off")
    assert default != disabled


def test_grade_stores_no_augmented_copy(synthetic_cohort, synthetic_run, tmp_path):
    gleason.grade(
        synthetic_cohort / "slides" / "core00.tiff", model=synthetic_run.model, out=tmp_path
    )
    (path,) = tmp_path.rglob("core00.h5")
    with h5py.File(path) as file:
        assert "augmented_features" not in file

from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import settings

import gleason
from gleason.runtime import plugins
from tests.helpers import cohorts

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """Public slides and tables, which are not part of the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real slides and tables are not beside this checkout")
    return directory


@pytest.fixture(autouse=True)
def empty_registries(monkeypatch):
    """A plug-in that one test registers is not visible to the next."""
    monkeypatch.setattr(plugins, "_registered", defaultdict(dict))
    monkeypatch.setattr(plugins, "_received", {})


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Compiled networks are built afresh; downloaded weights stay where the user keeps them."""
    from huggingface_hub.constants import HF_HOME

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A directory holding a small timm model with random weights."""
    return str(cohorts.save_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="session")
def synthetic_cohort(tmp_path_factory):
    """A directory of `slides/` and `labels.csv`: twelve short drawn cores, of three grades."""
    return cohorts.write_synthetic_cohort(tmp_path_factory.mktemp("drawn"))


@pytest.fixture(scope="session")
def synthetic_run(synthetic_cohort, tiny_encoder, tmp_path_factory):
    """FRCM-MIL, trained for one epoch on the synthetic cohort."""
    return gleason.train(
        synthetic_cohort / "labels.csv",
        slides=synthetic_cohort / "slides",
        encoder=tiny_encoder,
        method="frcm-mil",
        folds=2,
        epochs=1,
        out=tmp_path_factory.mktemp("run"),
    )


@pytest.fixture
def bags(tmp_path):
    """A directory of `bags/` and `labels.csv`, in which the features show the grade."""
    return cohorts.write_bags(tmp_path / "cohort")


@pytest.fixture(scope="session")
def golden_directory():
    """The read-only files that release 0.2.0 wrote."""
    return Path(__file__).with_name("golden")

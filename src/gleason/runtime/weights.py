"""Pretrained weights: their download, which is gleason's only use of the internet, and digest."""

import hashlib
import io
import json
import os
import re
from pathlib import Path
from typing import Any

from gleason.errors import DownloadError
from gleason.files import compute_value_digest, write_text
from gleason.runtime.progress import ProgressCallback, track_progress

CONFIG_NAME = "config.json"
PREPROCESSOR_CONFIG_NAME = "preprocessor_config.json"

_CONFIG_PATTERNS = (CONFIG_NAME, PREPROCESSOR_CONFIG_NAME, "*.index.json")
_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")  # In order of preference.
_SHARD_PATTERN = re.compile(r"(.+)-\d+-of-(\d+)(\.\w+)")
# A larger timeout overflows the 32-bit milliseconds that the hub's client passes to epoll.
_MAX_TIMEOUT_SECONDS = 86_400


def get_cache_directory() -> Path:
    """Return the user's cache directory for gleason, which may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gleason"


def find_weight_files(directory: Path) -> list[Path]:
    """Return the sorted weight files of the preferred format in `directory`; empty if none."""
    for pattern in _WEIGHT_PATTERNS:
        if files := sorted(filter(Path.is_file, directory.glob(pattern))):
            return files
    return []


def fetch_weights(repository: str, *, needs_preprocessor: bool = False) -> Path:
    """Return the local directory of a Hugging Face model, downloading any missing files.

    A completely cached model is used without network access.

    Args:
        repository: The model's `owner/name`.
        needs_preprocessor: Whether a Transformers model is incomplete without its
            preprocessor_config.json.

    Raises:
        DownloadError: Files are missing and cannot be downloaded.
    """
    from huggingface_hub import try_to_load_from_cache

    try:
        config_path = try_to_load_from_cache(repository, CONFIG_NAME)
        if isinstance(config_path, str):
            directory = Path(config_path).parent
            if _is_complete(directory, needs_preprocessor):
                return directory
        return _download_repository(repository)
    except Exception as error:  # The hub's client raises the errors of several libraries.
        raise DownloadError(
            f"{repository}: is not a directory, and cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name (timm's look like resnet18.a1_in1k) and "
            "the network; for a gated model, accept its terms and run `hf auth login`."
        ) from error


def _is_complete(directory: Path, needs_preprocessor: bool) -> bool:
    """An interrupted download, or another program, may have cached only some of the files."""
    files = find_weight_files(directory)
    shards = [match for file in files if (match := _SHARD_PATTERN.fullmatch(file.name))]
    if shards:
        stem, shard_count, suffix = shards[0].groups()
        index_path = directory / f"{stem}{suffix}.index.json"
        if len(shards) < int(shard_count) or not index_path.is_file():
            return False
    if needs_preprocessor and not (directory / PREPROCESSOR_CONFIG_NAME).is_file():
        return bool(files) and not is_transformers_config(read_config(directory / CONFIG_NAME))
    return bool(files)


def read_config(path: Path) -> Any:
    """Parse the JSON configuration file at `path`. Raises OSError or ValueError."""
    return json.loads(path.read_bytes())


def is_transformers_config(config: dict[str, Any]) -> bool:
    """Return whether `config` was written by Transformers rather than by timm."""
    return "model_type" in config


def _download_repository(repository: str) -> Path:
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    with track_progress(f"Downloading {repository} (once)", 1) as report_progress:
        for pattern in _WEIGHT_PATTERNS:
            path = snapshot_download(
                repository,
                allow_patterns=[*_CONFIG_PATTERNS, pattern],
                tqdm_class=_build_progress_adapter(report_progress),
            )
            if find_weight_files(Path(path)):
                break
    return Path(path)


def _build_progress_adapter(report_progress: ProgressCallback) -> Any:
    """Build a tqdm class that draws nothing, and reports the hub's byte counts instead."""
    from tqdm import tqdm

    class ProgressAdapter(tqdm):  # type: ignore[misc]
        monitor_interval = 0
        # The hub keeps separate counts of the bytes that are received and written.
        max_byte_count = 0

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"file": io.StringIO(), "disable": False})

        def display(self, *args: Any, **kwargs: Any) -> None:
            if self.unit == "B" and self.total and self.n >= ProgressAdapter.max_byte_count:
                ProgressAdapter.max_byte_count = self.n
                description = f"{self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB"
                report_progress(min(1.0, self.n / self.total), description)

    return ProgressAdapter


def compute_weights_digest(files: list[Path]) -> str:
    """Return a digest of all the bytes of `files`, which is cached until a file changes."""
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in files]
    cache_path = get_cache_directory() / "digests" / compute_value_digest(stamps)
    if not cache_path.exists():
        write_text(cache_path, compute_value_digest([_compute_sha256(file) for file in files]))
    return cache_path.read_text()


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""The directories in which this user has loaded local encoders, indexed by weights digest.

Models and feature files store only the digest. These records, in the user's cache, let `grade`
find the encoder again on the same machine.
"""

import os
from pathlib import Path

from gleason.files import compute_value_digest, write_bytes
from gleason.runtime.weights import get_cache_directory


def record_local_directory(weights_digest: str, directory: Path) -> None:
    """Record that the absolute path `directory` holds the weights with `weights_digest`."""
    path = _get_record_directory(weights_digest) / compute_value_digest(str(directory))
    if not path.exists():
        write_bytes(path, os.fsencode(directory))


def list_local_directories(weights_digest: str) -> list[Path]:
    """Return the recorded directories for `weights_digest`. They may have changed since."""
    records = sorted(_get_record_directory(weights_digest).glob("[!.]*"))
    return [Path(os.fsdecode(record.read_bytes())) for record in records]


def _get_record_directory(weights_digest: str) -> Path:
    # The digest may come from a model file, so it is not used as a path.
    return get_cache_directory() / "local-encoders" / compute_value_digest(weights_digest)

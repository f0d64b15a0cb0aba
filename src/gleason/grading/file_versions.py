"""Detection of changed files without reading them."""

from collections.abc import Iterable
from pathlib import Path

# The inode, size and modification time of each of several files; None for a missing one.
FileVersions = tuple[tuple[int, int, int] | None, ...]


def get_file_versions(file_paths: Iterable[Path]) -> FileVersions:
    """Return a value that changes when one of `file_paths` is written, replaced or removed."""

    def get_version(path: Path) -> tuple[int, int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    return tuple(map(get_version, file_paths))

"""Encoder names as stored in feature files and models, which never include a local path."""

from pathlib import PurePosixPath, PureWindowsPath

PIXELS = "pixels"
LOCAL_ENCODER = "local-encoder"
PLUGIN_PREFIX = "plugin:"


def split_local_name(name: str) -> tuple[str, str] | None:
    """Parse the stored name of a local encoder: `[PRESET=]DIRECTORY` or `[PRESET=]local-encoder`.

    Returns:
        `("PRESET=" or "", the directory or LOCAL_ENCODER)`, or None for any other name.
    """
    preset, separator, rest = name.partition("=")
    for prefix, location in (("", name), (preset + separator, rest)):
        paths = PurePosixPath(location), PureWindowsPath(location)
        if location == LOCAL_ENCODER or any(path.is_absolute() for path in paths):
            return prefix, location
    return None


def strip_directory(name: str) -> str:
    """Replace the directory in a local encoder's name with `LOCAL_ENCODER`."""
    parts = split_local_name(name)
    return parts[0] + LOCAL_ENCODER if parts else name

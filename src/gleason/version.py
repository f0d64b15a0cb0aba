"""The package version, which the build also reads from this file."""

__version__ = "0.3.0"

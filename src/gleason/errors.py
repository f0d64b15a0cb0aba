"""Expected errors. Each message names the cause, the offending item and the remedy."""


class GleasonError(Exception):
    """Base class of every error that invalid input or settings can cause."""


class SlideError(GleasonError):
    """A slide, or its mask or annotation, cannot be used."""


class TableError(GleasonError):
    """A table of labels, predictions, splits or cases cannot be used."""


class FeatureError(GleasonError):
    """A feature file is corrupt, or incompatible with the model or the other files."""


class ModelError(GleasonError):
    """A model or an encoder cannot be loaded or trained."""


class DownloadError(ModelError):
    """Pretrained weights cannot be downloaded."""


class SettingsError(GleasonError):
    """An option or a configuration file is invalid."""


class OutputError(GleasonError):
    """An output cannot be written, or writing it would destroy existing data."""

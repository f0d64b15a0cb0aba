"""The names of the files in a results directory, for any slide id or case id."""

import re
from pathlib import Path

from gleason.files import compute_value_digest

# Relative to the results directory.
INDEX = "report.html"
GRADE_TABLE = "grades.csv"
CASE_TABLE = "cases.csv"
CORRECTIONS = "corrections.csv"
READING_HISTORY = "corrections-history.jsonl"
PROVENANCE = "provenance.json"
FEATURES = "features"
STAGING = ".gleason-staging"
WORKLIST = Path("reports", "worklist.json")
PAGE_DIGESTS = Path("reports", ".page-digests.json")
PUBLISH_LOCK = Path("reports", ".publish.lock")
SLIDES = Path("reports", "slides")
CASES = Path("reports", "cases")

# Relative to a slide's directory.
REPORT = "report.html"
REGIONS = "regions.geojson"
TILES = "tiles.csv"
VIEWER_DATA = "viewer.json"
MAPS = "viewer.npz"
HEATMAP = "heatmap-{}.jpg"
THUMBNAIL = "thumbnail.jpg"
SLIDE_FILE_PATTERNS = (
    *(REPORT, REGIONS, "regions.scene*.geojson", TILES, VIEWER_DATA, MAPS),
    *(HEATMAP.format("*"), THUMBNAIL),
)

_MAX_NAME_LENGTH = 64
_WINDOWS_DEVICE_PATTERN = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


def sanitise_file_name(text: str) -> str:
    """Return a name for `text` that is safe in a path or URL, and unique ignoring letter case."""
    simplified = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:_MAX_NAME_LENGTH]
    if simplified and text == simplified.lower() and not _WINDOWS_DEVICE_PATTERN.fullmatch(text):
        return text
    return f"{simplified}~{compute_value_digest(text)[:10]}"


def get_slide_directory(slide_id: str) -> Path:
    """Return the directory of a slide's files, relative to the results directory."""
    return SLIDES / sanitise_file_name(slide_id)


def get_case_report_path(case_id: str) -> Path:
    """Return the path of a case's report, relative to the results directory."""
    return CASES / f"{sanitise_file_name(case_id)}.html"


def get_published_path(path: Path) -> Path:
    """Return the path that the staged file or directory `path` has after the run's commit."""
    return Path(*(part for part in path.parts if part != STAGING))

"""The attributes and encoding that the exported objects share."""

import io
import json
import re
import uuid
from typing import Any

import highdicom
from pydicom import Dataset

from gleason.reports.exports.dicom import codes
from gleason.version import __version__

PRODUCT_NAME = "gleason"
RESEARCH_NOTICE = "For research use. Not a diagnosis."
MAX_LONG_STRING_BYTES = 64

_UID_NAMESPACE = uuid.UUID("7c1f6f0e-5b0d-4a53-9d1c-3e8a2b64f7d5")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def derive_uid(*parts: object) -> str:
    """Return the UID under the root 2.25 that the JSON-serialisable `parts` determine."""
    return f"2.25.{uuid.uuid5(_UID_NAMESPACE, json.dumps(parts, sort_keys=True)).int}"


def sanitise_text(text: str) -> str:
    """Escape the bytes of `text` that are not Unicode, and replace control characters by spaces."""
    return _CONTROL_CHARACTER_PATTERN.sub(" ", text.encode(errors="backslashreplace").decode())


def truncate_text(text: str, max_bytes: int = MAX_LONG_STRING_BYTES) -> str:
    """Return the longest prefix of `text` that takes at most `max_bytes` in UTF-8."""
    return text.encode()[:max_bytes].decode(errors="ignore")


def build_common_arguments(series_name: str) -> dict[str, Any]:
    """Return the equipment and series arguments of a highdicom constructor."""
    scheme = highdicom.coding_schemes.CodingSchemeIdentificationItem(
        codes.PRIVATE_SCHEME, name="Concepts of the gleason package"
    )
    return {
        "manufacturer": PRODUCT_NAME,
        "manufacturer_model_name": PRODUCT_NAME,
        "software_versions": __version__,
        "device_serial_number": "none",
        "series_description": f"{series_name}. {RESEARCH_NOTICE}",
        "specific_character_set": "ISO_IR 192",
        "coding_schemes": [scheme],
    }


def encode_dataset(dataset: Dataset) -> bytes:
    """Return `dataset` as the content of a DICOM file."""
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()

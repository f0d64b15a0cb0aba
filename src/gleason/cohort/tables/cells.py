"""The meaning of a single cell's text: a number, a flag, a ditto mark or a missing value."""

import math
import re
import unicodedata

from gleason.cohort.tables.columns import fold_text

_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?", "unknown"))
_FALSE = frozenset(("false", "no", "n", "f", "0", "0.0", "falsch", "faux", "falso"))
_DITTO = re.compile(
    r"""[- ]*(["\u201c\u201d\u201e\u2033\u3003\u00bb^\u2191]+|['\u2019\u2032,]{2})[- ]*"""
    r"|(ditto|dito|dto|idem|ibid|same|(same )?as above|see above|cont(inued|'?d)?)\.?|do\."
)
_PLACEHOLDER = re.compile(
    r"[\W_]*|#.*[!?]|n\.? ?[/.] ?[adk]\.?|<na>|missing|nil|tb[cd]|unk|\(?(blank|empty)\)?"
    r"|not (available|applicable|known|recorded|given)"
    r"|\d([.,]\d+)?e\+\d\d"  # A spreadsheet has rounded a long number.
)


def is_missing(text: str) -> bool:
    """Return whether a cell that should hold a grade or a number states that there is none."""
    return text.casefold() in _MISSING


def is_placeholder(text: str) -> bool:
    """Return whether a cell that should identify a patient, case or group identifies none."""
    return is_missing(text) or bool(_PLACEHOLDER.fullmatch(fold_text(text)))


def is_ditto(text: str) -> bool:
    """Return whether a cell is a mark or word that stands for the value above it."""
    return bool(_DITTO.fullmatch(text.casefold()))


def parse_flag(text: str) -> bool:
    """Return False for a missing value, `False`, `no` or `0`, and True for any other text."""
    return not is_missing(text) and text.casefold().rstrip(".") not in _FALSE


def parse_number(text: str) -> float | None:
    """Return a finite number written with a decimal point or comma, or None."""
    try:
        number = float(unicodedata.normalize("NFKC", text).replace(",", ".").replace("_", " "))
    except ValueError:
        return None
    return number if math.isfinite(number) else None

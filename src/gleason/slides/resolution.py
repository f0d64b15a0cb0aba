"""A slide's resolution in microns per pixel (mpp): from the file or the user, never guessed."""

import math
import re
import unicodedata

from gleason.errors import SlideError

MPP_RANGE = (0.05, 32.0)

_MAX_ANISOTROPY = 0.02
# Scanners' nominal magnifications follow mpp = 10 / power: 0.5 at 20x, 0.25 at 40x.
_NOMINAL_MPP_AT_1X = 10.0
_MAX_OBJECTIVE_RATIO = 1.5
_REMEDY = "Pass --slide-mpp, or add an mpp column."
_MICRONS_PER_UNIT = {
    r"(u|\N{GREEK SMALL LETTER MU}|\N{REPLACEMENT CHARACTER})m?|mic(ron|romet(er|re))s?": 1.0,
    r"nm|nanomet(er|re)s?": 1e-3,
    r"mm|millimet(er|re)s?": 1e3,
    r"cm|centimet(er|re)s?": 1e4,
    r"m|met(er|re)s?": 1e6,
    r"in|inch(es)?": 25_400.0,
}


def resolve_mpp(
    name: str, stored_mpp: tuple[float, float] | None, override_mpp: float | None
) -> float:
    """Choose a slide's mpp.

    Args:
        name: The file name, for messages.
        stored_mpp: The file's mpp in x and y.
        override_mpp: The user's value, which takes precedence.

    Returns:
        Microns per level-0 pixel.

    Raises:
        SlideError: The mpp is missing or outside `MPP_RANGE`, or the pixels are not square.
    """
    low, high = MPP_RANGE
    if override_mpp is not None:
        if not is_plausible_mpp(override_mpp):
            raise SlideError(
                f"{name}: --slide-mpp or the mpp column must be between {low:g} and {high:g}; "
                f"got {override_mpp:.4g}."
            )
        return float(override_mpp)
    if stored_mpp is None:
        raise SlideError(f"{name}: the file's metadata has no scale (mpp). {_REMEDY}")
    mpp_x, mpp_y = stored_mpp
    if not is_plausible_mpp(mpp_x):
        raise SlideError(
            f"{name}: implausible scale in the file's metadata (mpp={mpp_x:.4g}). {_REMEDY}"
        )
    if not math.isclose(mpp_x, mpp_y, rel_tol=_MAX_ANISOTROPY):
        raise SlideError(
            f"{name}: non-square pixels in the file's metadata "
            f"(mpp={mpp_x:.4g} in x, {mpp_y:.4g} in y). {_REMEDY}"
        )
    return mpp_x


def is_plausible_mpp(mpp: float) -> bool:
    """Return whether a slide scanner can produce `mpp`."""
    return MPP_RANGE[0] <= mpp <= MPP_RANGE[1]


def check_objective_power(mpp: float, objective_power: float | None) -> list[str]:
    """Return a warning if `mpp` contradicts `objective_power`, else an empty list."""
    if not objective_power or not 0 < objective_power < math.inf:
        return []
    expected_mpp = _NOMINAL_MPP_AT_1X / objective_power
    if max(mpp / expected_mpp, expected_mpp / mpp) <= _MAX_OBJECTIVE_RATIO:
        return []
    return [
        f"the file's scale (mpp={mpp:.4g}) contradicts its {objective_power:g}x objective "
        f"(about {expected_mpp:.2g}), so confirm or correct it with --slide-mpp"
    ]


def parse_length_unit(unit: str) -> float | None:
    r"""Return the microns in one `unit`, or None if it is not a known length.

    ImageJ stores the micro sign as the literal text `\u00B5`, and other writers store its UTF-8
    bytes as if they were Latin-1.
    """
    unit = re.sub(r"\\+u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), unit)
    unit = unit.replace("\N{LATIN CAPITAL LETTER A WITH CIRCUMFLEX}", "")
    unit = unicodedata.normalize("NFKC", unit).strip(" \"'").casefold()
    return next(
        (microns for pattern, microns in _MICRONS_PER_UNIT.items() if re.fullmatch(pattern, unit)),
        None,
    )


def parse_number(text: str | None) -> float | None:
    """Return a metadata value as a float, or None if it is missing or not a number."""
    try:
        return float(text or "")
    except ValueError:
        return None

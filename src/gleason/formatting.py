"""Formatting of numbers and lists in messages and pages. Imports only the standard library."""

import math
from collections.abc import Collection, Sequence
from itertools import islice


def format_truncated_list(items: Collection[object], limit: int = 10) -> str:
    """Join the first `limit` of `items` with commas and count the rest: "a, b and 3 more"."""
    names = ", ".join(map(str, islice(items, limit)))
    return names if len(items) <= limit else f"{names} and {len(items) - limit:,} more"


def format_alternatives(names: Sequence[str]) -> str:
    """Join `names` as alternatives: "a, b or c"."""
    return " or ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular `noun` or its regular plural: "1,200 slides"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: float | None, spec: str = ".3f") -> str:
    """Format `value` by the format specification `spec`; None and NaN give "undefined"."""
    return "undefined" if value is None or math.isnan(value) else format(value, spec)


def format_interval(lower: float | None, upper: float | None, spec: str = ".3f") -> str:
    """Format the bounds of an interval by `spec`: "0.412 to 0.598"."""
    return f"{format_number(lower, spec)} to {format_number(upper, spec)}"


def format_probability(probability: float) -> str:
    """Format `probability` as a whole percentage, which is never rounded to 0% or 100%."""
    return ">99%" if probability > 0.99 else "<1%" if probability < 0.01 else f"{probability:.0%}"


def format_quantity(value: float | None, unit: str) -> str:
    """Format a measurement, without rounding a positive value to zero.

    Args:
        value: The measurement, or None if it is unknown.
        unit: The suffix, such as " mm". "%" gives whole numbers; other units give one decimal.

    Returns:
        Text such as "3.2 mm" or "<0.1 mm", or a dash for None.
    """
    if value is None:
        return "\N{EN DASH}"
    digits = 0 if unit == "%" else 1
    resolution = 10**-digits
    return f"<{resolution}{unit}" if 0 < value < resolution else f"{value:.{digits}f}{unit}"

"""The colours and legend entries of maps."""

from typing import Literal, NamedTuple

Colour = tuple[int, int, int]
FillStyle = Literal["solid", "outline", "hatched"]

# The colours differ in lightness as well as hue, so colour-blind readers can tell them apart.
PATTERN_COLOURS: dict[int, Colour] = {3: (240, 250, 0), 4: (222, 84, 0), 5: (0, 24, 104)}
NOT_SCORED_COLOUR: Colour = (190, 190, 190)
NOT_ASSESSED_COLOUR: Colour = (0, 0, 0)
NOT_ASSESSED = "Not assessed"


class LegendKey(NamedTuple):
    """One entry of a legend."""

    label: str
    colour: Colour
    style: FillStyle = "solid"


PATTERN_KEYS = tuple(LegendKey(f"Pattern {p}", colour) for p, colour in PATTERN_COLOURS.items())
SMALL_FOCUS_KEY = LegendKey("Small focus, not counted", PATTERN_COLOURS[4], "outline")
NOT_ASSESSED_KEY = LegendKey(NOT_ASSESSED, NOT_ASSESSED_COLOUR, "hatched")

"""The fields of OME-XML that tifffile does not expose."""

import math
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gleason.slides.resolution import parse_length_unit, parse_number

_CHANNEL_NAMES = {"red": 0, "r": 0, "green": 1, "g": 1, "blue": 2, "b": 2}
_CHANNEL_COLOURS = {0xFF0000: 0, 0x00FF00: 1, 0x0000FF: 2}


@dataclass(frozen=True, kw_only=True)
class OmeImage:
    """One `Image` element.

    Attributes:
        name: Its name, which may identify a patient and must not reach any output.
        size: Width and height in pixels.
        mpp: Microns per pixel in x and y.
        objective_power: Nominal magnification of its objective.
        rgb_channels: Indices of the red, green and blue channels.
        is_local: Whether its pixels are declared to be in this file.
    """

    name: str
    size: tuple[int, int]
    mpp: tuple[float, float] | None
    objective_power: float | None
    rgb_channels: tuple[int, ...]
    is_local: bool


def parse_ome_images(xml: str) -> list[OmeImage]:
    """Return the images that `xml` declares, in order; none if it is not valid OME-XML."""
    try:
        root = ElementTree.fromstring(xml)
        return [
            OmeImage(
                name=image.get("Name", ""),
                size=(int(pixels.attrib["SizeX"]), int(pixels.attrib["SizeY"])),
                mpp=_parse_mpp(pixels),
                objective_power=_parse_objective_power(root, image),
                rgb_channels=_parse_rgb_channels(pixels),
                is_local=_is_local(root, pixels),
            )
            for image in root.findall("{*}Image")
            for pixels in image.findall("{*}Pixels")
        ]
    except (ElementTree.ParseError, KeyError, ValueError):
        return []


def add_tiff_data(xml: str, samples_per_pixel: int) -> str | None:
    """Assign consecutive TIFF pages to the images of OME-XML that has no `TiffData` element.

    The usual libvips recipe omits that element, and tifffile then ignores the XML.

    Args:
        xml: The file's OME-XML.
        samples_per_pixel: Samples per pixel of the file's first page.

    Returns:
        The completed XML, or None if it needs no change or cannot be parsed.
    """
    if "TiffData" in xml:
        return None
    try:
        root = ElementTree.fromstring(xml)
        page_index = 0
        for pixels in root.findall("{*}Image/{*}Pixels"):
            channels = pixels.findall("{*}Channel") or [ElementTree.SubElement(pixels, "Channel")]
            for channel in channels:
                channel.set("SamplesPerPixel", str(samples_per_pixel))
            pixels.set("SizeC", str(max(samples_per_pixel, int(pixels.attrib["SizeC"]))))
            sample_count = math.prod(int(pixels.attrib[f"Size{axis}"]) for axis in "CZT")
            page_count = sample_count // samples_per_pixel
            ElementTree.SubElement(
                pixels, "TiffData", IFD=str(page_index), PlaneCount=str(page_count)
            )
            page_index += page_count
    except (ElementTree.ParseError, KeyError, ValueError):
        return None
    return ElementTree.tostring(root, encoding="unicode") if page_index else None


def _parse_mpp(pixels: Element) -> tuple[float, float] | None:
    def parse_axis(axis: str) -> float | None:
        size = parse_number(pixels.get(f"PhysicalSize{axis}"))
        microns = parse_length_unit(pixels.get(f"PhysicalSize{axis}Unit", "um"))
        return size * microns if size and microns else None

    mpp_x = parse_axis("X")
    return (mpp_x, parse_axis("Y") or mpp_x) if mpp_x else None


def _parse_objective_power(root: Element, image: Element) -> float | None:
    objectives = root.findall("{*}Instrument/{*}Objective")
    settings = image.find("{*}ObjectiveSettings")
    if settings is not None:
        objectives = [item for item in objectives if item.get("ID") == settings.get("ID")]
    return parse_number(objectives[0].get("NominalMagnification")) if len(objectives) == 1 else None


def _parse_rgb_channels(pixels: Element) -> tuple[int, ...]:
    """Order three channels by name, else by display colour, else as stored."""
    channels = pixels.findall("{*}Channel")
    by_name = [_CHANNEL_NAMES.get(channel.get("Name", "").lower(), -1) for channel in channels]
    by_colour = [
        _CHANNEL_COLOURS.get(int(channel.get("Color", 0)) >> 8 & 0xFFFFFF, -1)
        for channel in channels
    ]
    for components in (by_name, by_colour):
        if sorted(components) == [0, 1, 2]:
            return tuple(map(components.index, range(3)))
    return 0, 1, 2


def _is_local(root: Element, pixels: Element) -> bool:
    return any(
        tiff_data.findtext("{*}UUID", root.get("UUID")) == root.get("UUID")
        for tiff_data in pixels.findall("{*}TiffData")
    )

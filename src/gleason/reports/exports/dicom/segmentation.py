"""The outlines of a slide's default map as a binary DICOM Segmentation (SEG)."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import highdicom
import numpy as np
import shapely
from pydicom import Dataset
from pydicom.sr.coding import Code

from gleason.arrays import Mask
from gleason.reports.exports.dicom import codes
from gleason.reports.exports.dicom.instance import (
    PRODUCT_NAME,
    RESEARCH_NOTICE,
    build_common_arguments,
    derive_uid,
    sanitise_text,
    truncate_text,
)
from gleason.reports.exports.dicom.source import SourceImage
from gleason.reports.figures.geometry import Box, fill_rings, keep_polygons, project_rings
from gleason.reports.figures.layers import Layer, Region, build_layers
from gleason.reports.figures.legend import PATTERN_COLOURS, PATTERN_KEYS, Colour
from gleason.reports.figures.raster import CellRaster
from gleason.results import TileMaps
from gleason.version import __version__

MAX_PIXELS = 8_000_000

_PIXEL_MM = 0.004
_FRAME_SIDE = 256
_SERIES_NUMBER = 9001
_SLICE_THICKNESS_MM = 0.001
_TISSUE_COLOUR: Colour = (200, 200, 200)
_PATTERN_BY_NAME = dict(zip((key.label for key in PATTERN_KEYS), PATTERN_COLOURS, strict=True))


class Segment(NamedTuple):
    """One class of a segmentation. `outline` is in level-0 pixels of the canvas."""

    label: str
    code: Code
    colour: Colour
    outline: shapely.MultiPolygon

    @property
    def category(self) -> Code:
        """Only a counted Gleason pattern is an abnormality."""
        return codes.ABNORMAL_STRUCTURE if self.code in codes.PATTERNS.values() else codes.TISSUE


def trace_segments(maps: TileMaps, *, out_of_distribution: bool) -> list[Segment]:
    """Return the analysed tissue, followed by the regions that regions.geojson holds.

    Args:
        maps: A slide's maps, with at least one tile.
        out_of_distribution: Whether the model's regions are only its suggestion.
    """
    tissue = CellRaster(maps, (1, 1)).tissue_outline
    segments = [Segment("Analysed tissue", codes.TISSUE, _TISSUE_COLOUR, tissue)]
    for layer in build_layers(maps, out_of_distribution=out_of_distribution)[:1]:
        segments += [_describe_highlight(region, layer) for region in layer.trace_highlights()]
        segments += [_describe_region(region, layer) for region in layer.regions]
    return segments


def build_segmentation(
    image: SourceImage, segments: Sequence[Segment], model_name: str, identity: str
) -> Dataset | None:
    """Rasterise `segments` over the whole of `image`, in at most `MAX_PIXELS` pixels.

    Args:
        image: The source image, whose patient, study, specimen and frame of reference are used.
        segments: The classes. Those without a pixel in `image` are omitted.
        model_name: The method and digest of the model.
        identity: A digest of the slide's id and content, from which the UIDs are derived.

    Returns:
        The SEG instance, whose UID depends only on its content; None if it would be empty.
    """
    header = image.headers[0]
    width, height = header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows
    downsample = max(
        round(_PIXEL_MM / image.pixel_spacing[0]),
        math.ceil(math.sqrt(width * height / MAX_PIXELS)),
    )
    size = math.ceil(width / downsample), math.ceil(height / downsample)
    masks = [_rasterise_outline(segment.outline, image, downsample, size) for segment in segments]
    present = [segment for segment, mask in zip(segments, masks, strict=True) if mask.any()]
    if not present:
        return None
    pixels = np.stack([mask for mask in masks if mask.any()], axis=-1)[None]
    del masks
    instance_uid = derive_uid(
        *(identity, header.SOPInstanceUID, model_name, __version__),
        *([segment.label for segment in present], hashlib.sha256(pixels.data).hexdigest()),
    )
    algorithm = highdicom.AlgorithmIdentificationSequence(
        name=truncate_text(f"{PRODUCT_NAME} {model_name}"),
        family=codes.ARTIFICIAL_INTELLIGENCE,
        version=__version__,
    )
    descriptions = [
        highdicom.seg.SegmentDescription(
            segment_number=number,
            segment_label=truncate_text(sanitise_text(segment.label)),
            segmented_property_category=segment.category,
            segmented_property_type=segment.code,
            algorithm_type="AUTOMATIC",
            algorithm_identification=algorithm,
            tracking_id=truncate_text(sanitise_text(segment.label)),
            tracking_uid=derive_uid(instance_uid, number),
            anatomic_regions=[codes.PROSTATE],
            display_color=highdicom.color.CIELabColor.from_rgb(*segment.colour),
        )
        for number, segment in enumerate(present, 1)
    ]
    row_spacing, column_spacing = (spacing * downsample for spacing in image.pixel_spacing)
    segmentation = highdicom.seg.Segmentation(
        source_images=[header],
        further_source_images=image.headers[1:],
        pixel_array=pixels,
        segmentation_type="BINARY",
        segment_descriptions=descriptions,
        series_instance_uid=derive_uid(instance_uid, "series"),
        series_number=_SERIES_NUMBER,
        sop_instance_uid=instance_uid,
        instance_number=1,
        content_label="GLEASON",
        content_description=RESEARCH_NOTICE,
        pixel_measures=highdicom.PixelMeasuresSequence(
            (row_spacing, column_spacing), _SLICE_THICKNESS_MM
        ),
        plane_positions=[_locate_first_pixel(image, downsample)],
        tile_pixel_array=True,
        tile_size=(_FRAME_SIDE, _FRAME_SIDE),
        dimension_organization_type="TILED_SPARSE",
        **build_common_arguments("Model regions"),
    )
    segmentation.PatientOrientation = None  # Type 2C: validators require it, and it may be empty.
    return segmentation


def _describe_highlight(region: Region, layer: Layer) -> Segment:
    if not layer.fixed:
        label, code = f"Not a map of cancer: {region.name.lower()}", codes.HIGH_PERCENTILE
    elif layer.out_of_distribution:
        label, code = f"Uncertain: {region.name.lower()}", codes.UNCERTAIN_REGION
    else:
        label, code = region.name, codes.HIGH_PROBABILITY
    return Segment(label, code, region.colour, region.outline)


def _describe_region(region: Region, layer: Layer) -> Segment:
    label = f"{region.name} (small focus, not counted)" if region.excluded else region.name
    if region.cause:
        label, code = f"{region.name} ({region.cause})", codes.NOT_ASSESSED
    elif region.name not in _PATTERN_BY_NAME:
        code = codes.NOT_SCORED
    elif layer.out_of_distribution:
        label, code = f"Uncertain: {label.lower()}", codes.UNCERTAIN_REGION
    elif region.excluded:
        code = codes.SMALL_FOCUS
    else:
        code = codes.PATTERNS[_PATTERN_BY_NAME[region.name]]
    return Segment(label, code, region.colour, region.outline)


def _rasterise_outline(
    outline: shapely.MultiPolygon, image: SourceImage, downsample: int, size: tuple[int, int]
) -> Mask:
    """Return the (H, W) mask of `outline`, with one pixel per `downsample` pixels of `image`."""
    scene = image.scene
    bounds = shapely.box(scene.x, scene.y, scene.x + scene.width, scene.y + scene.height)
    # QuPath's image of a DICOM scene is its total pixel matrix.
    converted = shapely.transform(
        keep_polygons(outline.intersection(bounds)), scene.convert_to_qupath
    )
    box = Box(0, 0, size[0] * downsample, size[1] * downsample)
    mask = np.zeros(size[::-1], np.uint8)
    fill_rings(mask, project_rings(converted, box, size), 1)
    return mask.view(bool)


def _locate_first_pixel(image: SourceImage, downsample: int) -> highdicom.PlanePositionSequence:
    """DICOM positions are pixel centres, so a coarser image with equal edges has another origin."""
    header = image.headers[0]
    origin = header.TotalPixelMatrixOriginSequence[0]
    row_direction, column_direction = np.array(header.ImageOrientationSlide, float).reshape(2, 3)
    row_spacing, column_spacing = image.pixel_spacing
    diagonal_step = row_direction * column_spacing + column_direction * row_spacing
    x_shift, y_shift, _ = (diagonal_step * (downsample - 1) / 2).tolist()
    position = (
        float(origin.XOffsetInSlideCoordinateSystem) + x_shift,
        float(origin.YOffsetInSlideCoordinateSystem) + y_shift,
        float(origin.get("ZOffsetInSlideCoordinateSystem") or 0),
    )
    return highdicom.PlanePositionSequence("SLIDE", position, pixel_matrix_position=(1, 1))

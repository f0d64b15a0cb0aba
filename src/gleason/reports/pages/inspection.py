"""The output of `inspect`: an overlay for each slide, and a contact sheet of the overlays."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from gleason.jpeg import encode_jpeg
from gleason.reports.pages.rendering import write_page
from gleason.results import SlideSummary
from gleason.slides.segmentation.tissue import Tissue
from gleason.slides.tiling.grid import TilePlan

_OVERLAY_SIZE_RANGE = (1000, 2000)
_CROP_MARGIN = 24
_TISSUE_COLOUR, _INK_COLOUR, _TILE_COLOUR = (0, 158, 115), (213, 94, 0), (0, 60, 130)
_MAX_THUMBNAIL_COUNT = 400
_THUMBNAIL_SIZE = (360, 360)
_CATEGORY_ORDER = ("failed", "no tissue", "flagged", "passed")


def draw_overlay(tissue: Tissue, plan: TilePlan) -> Image.Image:
    """Draw the tiles and the outlines of tissue and ink on the overview.

    Args:
        tissue: The slide's segmentation.
        plan: The slide's tiles.

    Returns:
        An image without metadata, cropped to the tissue and ink.
    """
    left, top, width, height = cv2.boundingRect((tissue.mask | tissue.ink).view(np.uint8))
    if not width:
        height, width = tissue.mask.shape
    x, y = max(0, left - _CROP_MARGIN), max(0, top - _CROP_MARGIN)
    crop = np.s_[y : top + height + _CROP_MARGIN, x : left + width + _CROP_MARGIN]
    overview = tissue.overview[crop]
    zoom = float(np.clip(max(overview.shape), *_OVERLAY_SIZE_RANGE)) / max(overview.shape)
    size = math.ceil(overview.shape[1] * zoom), math.ceil(overview.shape[0] * zoom)
    interpolation = cv2.INTER_AREA if zoom < 0.5 else cv2.INTER_LINEAR
    image = cv2.resize(overview, size, interpolation=interpolation)
    if plan:
        corner_offsets = plan.side * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
        corners = ((plan.coords[:, None] + corner_offsets) / tissue.downsample - (x, y)) * zoom
        polygons = list(corners.round().astype(np.int32))
        with_grid = cv2.polylines(image.copy(), polygons, True, _TILE_COLOUR)
        image = cv2.addWeighted(image, 0.5, with_grid, 0.5, 0)
    for mask, colour in ((tissue.mask, _TISSUE_COLOUR), (tissue.ink, _INK_COLOUR)):
        resized_mask = cv2.resize(mask[crop].view(np.uint8), size)
        contours, _ = cv2.findContours(resized_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.polylines(image, contours, True, colour, 2)
    return Image.fromarray(image)


def write_contact_sheet(
    path: Path,
    summaries: Sequence[SlideSummary],
    overlays: Mapping[str, Path],
    notes: Sequence[str],
) -> None:
    """Write the contact sheet, with failed and flagged slides first.

    The first 400 slides have a thumbnail, and the others are rows of a table.

    Args:
        path: HTML file to write.
        summaries: One summary per slide.
        overlays: Overlay file by slide id. A failed slide has none.
        notes: Findings about the cohort, shown above the slides.

    Raises:
        OutputError: If `path` cannot be written.
    """
    ordered = sorted(summaries, key=_get_sort_key)
    illustrated = ordered[:_MAX_THUMBNAIL_COUNT]
    thumbnail_ids = overlays.keys() & {summary.slide_id for summary in illustrated}
    write_page(
        path,
        "inspection.html",
        illustrated_summaries=illustrated,
        listed_summaries=ordered[_MAX_THUMBNAIL_COUNT:],
        thumbnails={slide_id: _encode_thumbnail(overlays[slide_id]) for slide_id in thumbnail_ids},
        notes=notes,
        counts=Counter(_classify_summary(summary) for summary in summaries),
        classify_summary=_classify_summary,
        format_findings=_format_findings,
        colours={"tissue": _TISSUE_COLOUR, "ink": _INK_COLOUR, "tiles": _TILE_COLOUR},
    )


def _encode_thumbnail(overlay_path: Path) -> bytes:
    with Image.open(overlay_path) as image:
        image.thumbnail(_THUMBNAIL_SIZE, reducing_gap=1)
        return encode_jpeg(image)


def _get_sort_key(summary: SlideSummary) -> tuple[int, float]:
    unassessed_fraction = summary.quality.unassessed_fraction if summary.quality else 0
    return _CATEGORY_ORDER.index(_classify_summary(summary)), -unassessed_fraction


def _format_findings(summary: SlideSummary) -> str:
    return summary.message or "; ".join(summary.quality.notes if summary.quality else ())


def _classify_summary(summary: SlideSummary) -> str:
    if summary.status == "ok":
        return "flagged" if _format_findings(summary) else "passed"
    return summary.status.replace("_", " ")

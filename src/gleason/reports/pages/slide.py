"""The report, heatmaps and exports of one slide."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gleason.errors import OutputError, SlideError
from gleason.files import write_bytes, write_text
from gleason.jpeg import encode_jpeg
from gleason.reports import paths
from gleason.reports.exports.tiles import write_regions, write_tile_table
from gleason.reports.exports.viewer_data import write_maps, write_viewer_data
from gleason.reports.figures.background import build_slide_background
from gleason.reports.figures.heatmap import draw_heatmap
from gleason.reports.figures.hotspots import Hotspot, select_hotspots
from gleason.reports.figures.layers import Layer, build_layers
from gleason.reports.figures.lengths import PIECE_NAMES
from gleason.reports.figures.tissue import ScaleBar, SlideView, compute_scale_bar, draw_tissue
from gleason.reports.figures.tissue_mask import compute_tissue_mask
from gleason.reports.pages.rendering import render_template, write_page
from gleason.results import ModelCard, PieceMeasurement, ReaderGrade, SlideGrade, TileMaps
from gleason.slides.opening import open_slide
from gleason.slides.scene import Scene
from gleason.slides.slide import Slide

_CLOSE_UP_MICRONS, _CLOSE_UP_PIXELS = 256, 512
_MAP_FILE_PATTERNS = (
    *(paths.HEATMAP.format("*"), paths.REGIONS, paths.TILES, paths.MAPS, paths.THUMBNAIL),
    Path(paths.REGIONS).with_suffix(".scene*.geojson").name,
)
# Features of other tools give level-0 coordinates, and nothing else about the slide.
_DEFAULT_VIEW = SlideView(None, 1.0, None, (Scene(x=0, y=0, width=0, height=0),), None)
_REPLACEABLE_BLOCK = re.compile(r"<!-- begin (\w+) -->.*?<!-- end \1 -->", re.DOTALL)


class CloseUp(NamedTuple):
    """A JPEG of a hotspot and its surroundings; the hotspot is `fraction` of its width."""

    number: int
    label: str
    image: bytes
    fraction: float
    scale_bar: ScaleBar


def write_slide_report(
    output_directory: Path,
    grade: SlideGrade,
    card: ModelCard,
    maps: TileMaps | None,
    view: SlideView | None,
    *,
    case_id: str | None = None,
    reading: ReaderGrade | None = None,
) -> None:
    """Write a slide's report, heatmaps and exports, replacing those of an earlier run.

    Args:
        output_directory: The results directory.
        grade: The slide's result.
        card: The model's description.
        maps: The slide's maps; None if the tile positions are unknown.
        view: What is available to illustrate the slide; None for features of other tools.
        case_id: The slide's case, to which the report links.
        reading: The readers' grade, which is shown beside the model's.

    Raises:
        OutputError: A file cannot be written or replaced.
    """
    directory = output_directory / paths.get_slide_directory(grade.slide_id)
    view = view or _DEFAULT_VIEW
    if grade.status != "ok" or (maps and not len(maps.coords)):
        maps = None
    if maps and view.overview is not None:
        maps = replace(maps, tissue_mask=compute_tissue_mask(maps, view.overview, view.downsample))
    layers = build_layers(maps, out_of_distribution=grade.out_of_distribution) if maps else []
    layer = layers[0] if layers else None

    _remove_map_files(directory)
    hotspots: list[Hotspot] = []
    exports: list[Path] = []
    if maps and layer:
        exports = _write_map_files(directory, maps, layers, view)
        hotspots = select_hotspots(maps, layer, view.overview, view.downsample, grade=grade)
    write_viewer_data(directory, grade, card, view.source, hotspots)

    figure, close_ups = None, []
    if maps:
        with ExitStack() as stack:
            slide = None
            if view.source:
                with suppress(SlideError):  # Without the file, only the close-ups are missing.
                    slide = stack.enter_context(open_slide(view.source))
            figure = draw_tissue(view, slide, maps, layer, hotspots, _get_drawn_pieces(grade))
            close_ups = list(_read_close_ups(slide, hotspots)) if slide else []
        write_bytes(directory / paths.THUMBNAIL, figure.thumbnail)
    write_page(
        directory / paths.REPORT,
        "slide.html",
        layer=layer,
        figure=figure,
        hotspots=hotspots,
        close_ups=close_ups,
        exports=[path.name for path in exports],
        **_build_header_context(grade, card, case_id, reading),
    )


def update_slide_header(
    output_directory: Path,
    grade: SlideGrade,
    card: ModelCard,
    case_id: str | None,
    reading: ReaderGrade | None,
) -> None:
    """Replace the case link, the verdicts and the measurements in an existing slide report.

    The report is left as it is if it is missing, up to date, or has no such header.

    Args:
        output_directory: The results directory.
        grade: The slide's result, after the batch check.
        card: The model's description.
        case_id: The slide's case, or None.
        reading: The readers' grade, or None.

    Raises:
        OutputError: The report cannot be written.
    """
    path = output_directory / paths.get_slide_directory(grade.slide_id) / paths.REPORT
    try:
        page = path.read_bytes().decode()
    except (OSError, UnicodeDecodeError):
        return
    context = _build_header_context(grade, card, case_id, reading)
    rendered = render_template("slide_header.html", is_update=True, **context)
    blocks = {match[1]: match[0] for match in _REPLACEABLE_BLOCK.finditer(rendered)}
    updated = _REPLACEABLE_BLOCK.sub(lambda match: blocks.get(match[1], match[0]), page)
    if updated != page:
        write_text(path, updated)


def _build_header_context(
    grade: SlideGrade, card: ModelCard, case_id: str | None, reading: ReaderGrade | None
) -> dict[str, object]:
    return {
        "grade": grade,
        "card": card,
        "piece_names": PIECE_NAMES,
        "case_id": case_id,
        "case_link": paths.get_case_report_path(case_id).as_posix() if case_id else None,
        "reading": reading,
    }


def _get_drawn_pieces(grade: SlideGrade) -> Sequence[PieceMeasurement]:
    """Return the pieces if there is a tumour length to show, or more than one piece to name."""
    pieces = grade.measurements.pieces if grade.measurements else ()
    is_informative = grade.verdict == "cancer" or (grade.verdict == "benign" and len(pieces) > 1)
    return pieces if is_informative else ()


def _remove_map_files(directory: Path) -> None:
    try:
        for path in [path for pattern in _MAP_FILE_PATTERNS for path in directory.glob(pattern)]:
            path.unlink()
    except OSError as error:
        raise OutputError(f"{error.filename}: cannot be replaced ({error.strerror}).") from error


def _write_map_files(
    directory: Path, maps: TileMaps, layers: Sequence[Layer], view: SlideView
) -> list[Path]:
    """Write the heatmaps, the exports and the viewer's maps; return the paths of the first two."""
    background = build_slide_background(view.overview, view.downsample, maps)
    exports = []
    for layer in layers:
        exports.append(directory / paths.HEATMAP.format(paths.sanitise_file_name(layer.name)))
        write_bytes(exports[-1], draw_heatmap(background, layer))
    if view.scenes:
        exports += write_regions(directory / paths.REGIONS, maps, layers[0], view.scenes)
    write_tile_table(directory / paths.TILES, maps)
    write_maps(directory / paths.MAPS, maps)
    return [*exports, directory / paths.TILES]


def _read_close_ups(slide: Slide, hotspots: Sequence[Hotspot]) -> Iterator[CloseUp]:
    for number, hotspot in enumerate(hotspots, 1):
        side = max(_CLOSE_UP_MICRONS / slide.mpp, hotspot.side)
        if abs(side / _CLOSE_UP_PIXELS - 1) < 0.1:
            side = _CLOSE_UP_PIXELS  # Close enough to show level 0 without resampling.
        corner = hotspot.x - side / 2, hotspot.y - side / 2
        try:
            pixels = slide.read(*corner, side, side, (_CLOSE_UP_PIXELS, _CLOSE_UP_PIXELS))
        except SlideError:
            continue
        scale_bar = compute_scale_bar(side * slide.mpp)
        yield CloseUp(number, hotspot.label, encode_jpeg(pixels), hotspot.side / side, scale_bar)

"""Exports of a slide's maps: GeoJSON outlines for QuPath, and a table of tiles."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from gleason.arrays import Float32Array, Mask
from gleason.files import write_csv, write_text
from gleason.reports.figures.geometry import keep_polygons
from gleason.reports.figures.layers import Layer, Region
from gleason.results import TileMaps
from gleason.slides.annotations.paths import build_scene_path
from gleason.slides.scene import Scene

_PATTERN_COLUMNS = ("p_benign", "p_pattern3", "p_pattern4", "p_pattern5")


def write_regions(path: Path, maps: TileMaps, layer: Layer, scenes: Sequence[Scene]) -> list[Path]:
    """Write the outlines of a layer as one QuPath annotation per class.

    Args:
        path: The file for a single-scene slide; others get `<stem>.scene<N>.geojson`.
        maps: The maps from which `layer` was built.
        layer: The layer to export.
        scenes: The slide's scenes, each of which QuPath opens as a separate image.

    Returns:
        The path written for each scene.

    Raises:
        OutputError: A file cannot be written.
    """
    regions, paths = [*layer.trace_highlights(), *layer.regions], []
    for index, scene in enumerate(scenes):
        features, in_scene = [], np.ones(len(maps.coords), bool)
        for region in regions:
            outline = region.outline
            if len(scenes) > 1:
                bounds = scene.x, scene.y, scene.x + scene.width, scene.y + scene.height
                outline = keep_polygons(outline.intersection(shapely.box(*bounds)))
                in_scene = scene.find_overlapping_tiles(maps.coords, maps.side)
            converted = shapely.transform(outline, scene.convert_to_qupath)
            geometry = shapely.set_precision(converted, 1)
            if not geometry.is_empty:
                features.append(
                    {
                        "type": "Feature",
                        "geometry": json.loads(shapely.to_geojson(geometry)),
                        "properties": _build_properties(region, maps, layer, in_scene),
                    }
                )
        paths.append(build_scene_path(path, index, len(scenes)))
        write_text(paths[-1], json.dumps({"type": "FeatureCollection", "features": features}))
    return paths


def write_tile_table(path: Path, maps: TileMaps) -> None:
    """Write the columns of `build_tile_columns` to the CSV file `path`.

    Raises:
        OutputError: `path` cannot be written.
    """
    columns = build_tile_columns(maps)
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    write_csv(path, list(columns), rows)


def build_tile_columns(maps: TileMaps) -> dict[str, Sequence[object]]:
    """Return each tile's position and the model's values for it, by column name.

    A layer with several cells per tile gives their mean and maximum. An unscored tile is None.
    """
    scores: dict[str, Float32Array] = {}
    if maps.patterns is not None:
        scores |= dict(zip(_PATTERN_COLUMNS, maps.patterns.T, strict=True))
    for name, values in maps.layers.items():
        if values.ndim == 1:
            scores[name] = values
        else:
            scores |= {f"{name}_mean": values.mean((1, 2)), f"{name}_max": values.max((1, 2))}
    tile_count = len(maps.coords)
    columns: dict[str, Sequence[object]] = {
        "x": maps.coords[:, 0].tolist(),
        "y": maps.coords[:, 1].tolist(),
        "side": [round(maps.side, 2)] * tile_count,
    }
    for name, values in scores.items():
        columns[name] = [None if math.isnan(value) else value for value in values]
    if maps.patterns is not None:
        columns["excluded"] = (
            [False] * tile_count if maps.excluded is None else maps.excluded.tolist()
        )
    return columns


def _build_properties(
    region: Region, maps: TileMaps, layer: Layer, in_scene: Mask
) -> dict[str, object]:
    properties: dict[str, object] = {
        "objectType": "annotation",
        "classification": {"name": region.name, "color": region.colour},
        "isLocked": True,
        "excluded": region.excluded,
    }
    notes = [
        region.cause,
        region.excluded and "small focus, not counted",
        layer.out_of_distribution and not region.cause and "uncertain",
    ]
    if any(notes):
        properties["name"] = f"{region.name} ({', '.join(str(note) for note in notes if note)})"
    if region.tiles is not None and (tiles := region.tiles & in_scene).any():
        measurements: dict[str, float] = {"Tiles": int(tiles.sum())}
        if maps.patterns is not None:
            means = maps.patterns[tiles].mean(0).tolist()
            measurements |= {
                f"Mean {column}": round(mean, 4)
                for column, mean in zip(_PATTERN_COLUMNS, means, strict=True)
            }
        properties["measurements"] = measurements
    return properties

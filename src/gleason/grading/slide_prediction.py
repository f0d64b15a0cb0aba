"""A slide's result with its per-tile values, for interactive use."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from gleason.arrays import Pixels
from gleason.errors import FeatureError, SettingsError
from gleason.results import GRADE_COLUMNS, SlideGrade, TileMaps

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_FIGURE_WIDTH_INCHES = 9


@dataclass(frozen=True)
class SlidePrediction(SlideGrade):
    """A `SlideGrade` that also holds the model's output for each tile.

    Attributes:
        maps: The per-tile values, or None for a slide without tissue.
        has_positions: Whether `maps.coords` are real. Bare arrays have no positions.
        overview: The slide at low resolution, if it is known.
        downsample: Level-0 pixels per pixel of `overview`.
    """

    maps: TileMaps | None = field(default=None, repr=False, compare=False)
    has_positions: bool = field(default=False, repr=False, compare=False)
    overview: Pixels | None = field(default=None, repr=False, compare=False)
    downsample: float = field(default=1.0, repr=False, compare=False)

    @cached_property
    def tiles(self) -> "DataFrame":
        """One row per tile, with the columns of tiles.csv; `x`, `y` and `side` only if known."""
        from pandas import DataFrame

        from gleason.reports.exports.tiles import build_tile_columns

        table = DataFrame(build_tile_columns(self.maps) if self.maps else {})
        return (
            table if self.has_positions else table.drop(columns=["x", "y", "side"], errors="ignore")
        )

    def to_row(self) -> dict[str, object]:
        """Return the values of `GRADE_COLUMNS`, without the per-tile arrays."""
        row = super().to_row()
        return {column: row.get(column) for column in GRADE_COLUMNS}

    def plot_heatmap(self, layer: str | None = None) -> "Figure":
        """Draw one of the model's maps over the slide.

        Args:
            layer: The map's name, such as `patterns`, `tumour` or `attention`. Default: the first.

        Returns:
            A Matplotlib figure, which is not registered with pyplot.

        Raises:
            FeatureError: The tiles' positions are unknown, or the slide has no map.
            SettingsError: The model has no map called `layer`.
        """
        from matplotlib.figure import Figure

        from gleason.jpeg import decode_jpeg
        from gleason.reports.pages.wording import format_headline

        image = decode_jpeg(self._draw_heatmap(layer))
        height = _FIGURE_WIDTH_INCHES * min(image.shape[0] / image.shape[1], 1.5) + 0.4
        figure = Figure((_FIGURE_WIDTH_INCHES, height), layout="constrained")
        axes = figure.add_subplot()
        axes.imshow(image)
        axes.set_title(f"{self.slide_id}: {format_headline(self)}", loc="left", parse_math=False)
        axes.set_axis_off()
        return figure

    def _draw_heatmap(self, name: str | None) -> bytes:
        from gleason.reports.figures.background import build_slide_background
        from gleason.reports.figures.heatmap import draw_heatmap
        from gleason.reports.figures.layers import build_layers

        layers = build_layers(self.maps) if self.maps and self.has_positions else []
        if not self.maps or not layers:
            raise FeatureError(f"{self.slide_id}: there is no heatmap without tile positions.")
        by_name = {layer.name: layer for layer in layers}
        if name is not None and name not in by_name:
            raise SettingsError(f"layer must be one of {', '.join(by_name)}; got {name!r}.")
        background = build_slide_background(self.overview, self.downsample, self.maps)
        return draw_heatmap(background, by_name[name] if name else layers[0])

    def _repr_html_(self) -> str:
        """Return the display that a Jupyter notebook shows."""
        from gleason.reports.pages import wording
        from gleason.reports.pages.rendering import render_template

        has_map = self.has_positions and self.maps and (self.maps.layers or self.measurements)
        image = self._draw_heatmap(None) if has_map else None
        return render_template("notebook.html", grade=self, image=image, wording=wording)

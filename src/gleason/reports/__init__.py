"""Pages, plots, maps and GeoJSON."""

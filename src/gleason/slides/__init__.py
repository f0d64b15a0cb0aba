"""Slide discovery and reading, tissue segmentation, tiling and annotations."""

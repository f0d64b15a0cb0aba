"""Tile encoders, and the runtimes that execute them."""

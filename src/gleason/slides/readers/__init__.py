"""Readers that present each file format as one RGB pyramid."""

"""Tissue detection and quality control."""

"""Grading slides into a results directory."""

"""Metrics against labels, their intervals, and paired comparisons."""

"""Tumour measurements and case summaries. This package does not import PyTorch."""

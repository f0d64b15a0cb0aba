"""Label tables and splits."""

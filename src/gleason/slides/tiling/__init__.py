"""Planning and reading tiles."""

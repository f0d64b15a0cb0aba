"""A training experiment: its data, method configuration, run and artifacts."""

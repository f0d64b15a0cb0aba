"""Feature extraction: tile encoders, fingerprints and feature files."""

"""The baseline MIL networks."""

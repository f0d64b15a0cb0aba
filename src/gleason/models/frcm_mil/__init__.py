"""FRCM-MIL and its modules."""

"""The training loop, cross-validation and calibration."""

"""From a model and a slide's tiles to a calibrated grade."""

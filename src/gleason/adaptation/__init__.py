"""Adaptation of a trained model to another laboratory."""

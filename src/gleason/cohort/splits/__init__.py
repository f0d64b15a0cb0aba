"""Splitting a cohort into folds without leaks."""

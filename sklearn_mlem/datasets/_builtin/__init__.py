"""Stimulus sets and synthetic data, which are generated on request."""

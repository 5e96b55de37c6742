"""Choosing clusters for a Placement."""

"""Placements on a running hub."""

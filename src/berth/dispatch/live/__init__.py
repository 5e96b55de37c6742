"""The controllers that act on the verdicts."""

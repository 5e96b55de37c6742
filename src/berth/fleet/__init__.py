"""Joins of several capabilities."""

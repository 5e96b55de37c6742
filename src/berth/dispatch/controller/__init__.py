"""Feeding the cache from watches, and performing the actions of each step."""

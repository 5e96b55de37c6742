"""Talking to an API server, and what every long-running controller needs."""

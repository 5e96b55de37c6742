"""The client of an API server."""

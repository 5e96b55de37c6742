"""A clock and API servers in memory, around the production steps. It has no policy of its own."""

"""A client for the query API of Prometheus."""

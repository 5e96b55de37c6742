"""Metrics become the scores of clusters: the hub says what to score, and each cluster's agent does it."""

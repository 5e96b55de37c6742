"""Choosing a device profile for each cluster and a cluster for each workload, all at once."""

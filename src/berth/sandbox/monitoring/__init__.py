"""A real Prometheus for a cluster, and the simulated metrics that it scrapes."""

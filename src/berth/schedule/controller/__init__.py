"""The scheduler as a controller: it watches a cluster, and writes what the core decides."""

"""The kinds of job, and what a Workload needs of a cluster."""

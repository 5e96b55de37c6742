"""A job, its Workload and its copy, from creation to deletion."""

"""Who used what: the runs of the hub's jobs, their records, and reports on them."""

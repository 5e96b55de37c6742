"""Which clusters a Workload may go to, and whether it fits there."""

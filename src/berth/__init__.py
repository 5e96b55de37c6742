"""berth sends each workload to the best cluster and the best node, and says why."""

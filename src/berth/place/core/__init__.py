"""`decide(placement, ClusterCache(objects), now)`. Start at `decide`."""

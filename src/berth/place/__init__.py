"""Choosing clusters for a Placement: `decide(placement, Fleet(objects), now)`. Start at `decide`."""

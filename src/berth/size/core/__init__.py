"""Objects and the time in, a size for each node group out. `decide` is the way in."""

"""Dynamic resource allocation: which devices there are, who holds them, and which a claim would get."""

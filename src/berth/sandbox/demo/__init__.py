"""`berth demo`: the real commands on a sandbox. Every step is checked before it is told."""

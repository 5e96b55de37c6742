"""The simulator under seeded faults. `make faults` runs many seeds, and `make faults SEED=N COUNT=1` one."""

"""The parts of `berth agent` that score its cluster: `delivery`, `scoring` and `resources`."""

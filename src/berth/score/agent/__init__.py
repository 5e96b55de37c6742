"""The runnables of `berth agent` that score its cluster: `delivery`, `scoring` and `resources`."""

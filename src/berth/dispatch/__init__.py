"""Sending Jobs from the hub to the best cluster that fits them, through the API of Kueue."""

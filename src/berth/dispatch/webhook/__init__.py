"""What the API server asks of a standalone hub: to convert Kueue's kinds, and to admit Jobs."""

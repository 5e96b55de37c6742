"""Queues, quota, fit and choice: objects in, a verdict out."""

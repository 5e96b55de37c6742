"""Queues, quota and the order of pending Workloads."""

"""Simulated kubelets: one process plays every node of a cluster, and runs no container."""

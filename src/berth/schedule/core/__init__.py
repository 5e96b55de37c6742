"""The scheduling cycle and the cluster state that it reads."""

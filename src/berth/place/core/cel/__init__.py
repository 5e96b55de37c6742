"""CEL expressions over a ManagedCluster, with the functions that Open Cluster Management offers."""

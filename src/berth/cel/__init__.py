"""CEL with the libraries of Kubernetes, for the selectors of Placements and of devices."""

"""A real fleet on loopback. Only the kubelets are simulated."""

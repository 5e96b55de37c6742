"""A simulated machine provider, for OpenShift MachineSets and Cluster API MachineDeployments."""

"""Why a Job, a pod, a Placement or a node group is as it is."""

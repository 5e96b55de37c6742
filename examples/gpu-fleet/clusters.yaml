# Four clusters and their scores, as a hub holds them. Try:
#   berth plan -f examples/gpu-fleet --explain
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: frankfurt
  labels: {accelerator: a100}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: oregon
  labels: {accelerator: h100}
---
# It has the best score, but the hub has lost touch with it.
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: tokyo
  labels: {accelerator: h100}
spec:
  taints:
    - {key: cluster.open-cluster-management.io/unreachable, effect: NoSelect}
---
# It has no GPUs.
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata:
  name: dublin
---
# A score lives in the namespace that has its cluster's name.
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: AddOnPlacementScore
metadata: {name: usage, namespace: frankfurt}
status:
  scores: [{name: gpuAvailable, value: 20}]
---
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: AddOnPlacementScore
metadata: {name: usage, namespace: oregon}
status:
  scores: [{name: gpuAvailable, value: 80}]
---
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: AddOnPlacementScore
metadata: {name: usage, namespace: tokyo}
status:
  scores: [{name: gpuAvailable, value: 95}]

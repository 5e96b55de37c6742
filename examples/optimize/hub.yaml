# Only what the optimiser reads: a real Policy also has templates, and a real workload has manifests.
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata:
  name: whole-gpu
  labels: {resource-supply-kind: gpu, resource-supply-amount: "1", resource-supply-device: all}
---
apiVersion: policy.open-cluster-management.io/v1
kind: Policy
metadata:
  name: three-slices
  labels: {resource-supply-kind: gpu, resource-supply-amount: "3", resource-supply-device: 2g.24gb}
---
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: chat
  labels: {app: chat, resource-request-kind: gpu, resource-request-amount: "1"}
spec:
  placementRefs: [{name: chat}]
---
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: search
  labels: {app: search, resource-request-kind: gpu, resource-request-amount: "1"}
spec:
  placementRefs: [{name: search}]
---
apiVersion: work.open-cluster-management.io/v1alpha1
kind: ManifestWorkReplicaSet
metadata:
  name: speech
  labels: {app: speech, resource-request-kind: gpu, resource-request-amount: "2"}
spec:
  placementRefs: [{name: speech}]
---
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: AddOnPlacementScore
metadata: {name: throughput, namespace: oregon}
status:
  scores:
    - {name: chat;all, value: 90}
    - {name: chat;2g.24gb, value: 30}
    - {name: search;all, value: 60}
    - {name: search;2g.24gb, value: 50}
    - {name: speech;2g.24gb, value: 40}
---
apiVersion: cluster.open-cluster-management.io/v1alpha1
kind: AddOnPlacementScore
metadata: {name: throughput, namespace: tokyo}
status:
  scores:
    - {name: chat;all, value: 70}
    - {name: chat;2g.24gb, value: 25}
    - {name: search;all, value: 65}
    - {name: search;2g.24gb, value: 55}
    - {name: speech;2g.24gb, value: 60}

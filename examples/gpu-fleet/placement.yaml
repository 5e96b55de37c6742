# A Placement chooses among the clusters of the sets that are bound to its namespace.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSet
metadata: {name: global}
spec:
  clusterSelector: {selectorType: LabelSelector, labelSelector: {}}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: ml}
spec: {clusterSet: global}
---
# The one GPU cluster that has the most GPUs free.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: training, namespace: ml}
spec:
  numberOfClusters: 1
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchExpressions: [{key: accelerator, operator: Exists}]
  prioritizerPolicy:
    mode: Exact
    configurations:
      - scoreCoordinate:
          type: AddOn
          addOn: {resourceName: usage, scoreName: gpuAvailable}

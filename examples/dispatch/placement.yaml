# Start the hub with --kueue-namespace=openshift-kueue-operator: a queue's Placement is looked for there.
apiVersion: v1
kind: Namespace
metadata: {name: openshift-kueue-operator}
---
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: openshift-kueue-operator}
spec: {clusterSet: global}
---
# The one cluster with accelerators that has the most GPUs free.
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: dynamic-gpu-placement
  namespace: openshift-kueue-operator
  # annotations: {berth.dev/overflow: "true"}  # a Job that does not fit there tries the next best
spec:
  clusterSets: [global]
  numberOfClusters: 1
  tolerations:
    - {key: cluster.open-cluster-management.io/unreachable, operator: Exists}
  predicates:
    - requiredClusterSelector:
        labelSelector:
          matchExpressions: [{key: accelerator, operator: Exists}]
  prioritizerPolicy:
    mode: Exact
    configurations:
      - scoreCoordinate:
          type: AddOn
          addOn: {resourceName: resource-usage-score, scoreName: gpuClusterAvailable}

# A queue's Placement is looked for in the hub's --kueue-namespace.
apiVersion: cluster.open-cluster-management.io/v1beta2
kind: ManagedClusterSetBinding
metadata: {name: global, namespace: kueue-system}
spec: {clusterSet: global}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata: {name: idle-first, namespace: kueue-system}
spec:
  prioritizerPolicy:
    mode: Exact
    configurations:
      - scoreCoordinate: {type: AddOn, addOn: {resourceName: idle-cpu, scoreName: idle-cpu}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: idle-first}
spec:
  controllerName: open-cluster-management.io/placement
  parameters: {apiGroup: cluster.open-cluster-management.io, kind: Placement, name: idle-first}

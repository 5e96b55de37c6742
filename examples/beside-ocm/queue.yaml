# A queue on a hub that has Kueue. It follows the Placement dynamic-gpu-placement in Kueue's namespace.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: default-flavor}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: dynamic-gpu-check}
spec:
  controllerName: open-cluster-management.io/placement
  parameters: {apiGroup: cluster.open-cluster-management.io, kind: Placement, name: dynamic-gpu-placement}
---
# berth writes this MultiKueueConfig, and names it after the Placement.
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata: {name: multikueue-dynamic}
spec:
  controllerName: kueue.x-k8s.io/multikueue
  parameters: {apiGroup: kueue.x-k8s.io, kind: MultiKueueConfig, name: dynamic-gpu-placement}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: dynamic-gpu-queue}
spec:
  namespaceSelector: {}
  # The ClusterQueue of each cluster must not have these checks.
  admissionChecksStrategy:
    admissionChecks: [{name: multikueue-dynamic}, {name: dynamic-gpu-check}]
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: default-flavor
          resources:
            - {name: cpu, nominalQuota: 32}
            - {name: memory, nominalQuota: 128Gi}
            - {name: nvidia.com/gpu, nominalQuota: 8}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: dynamic-gpu-queue, namespace: default}
spec: {clusterQueue: dynamic-gpu-queue}

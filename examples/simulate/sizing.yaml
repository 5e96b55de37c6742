# A group that starts with no node, to add to the dump of a cluster.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: gpus
  namespace: default
  annotations:
    capacity.cluster-autoscaler.kubernetes.io/cpu: "96"
    capacity.cluster-autoscaler.kubernetes.io/memory: 768Gi
    capacity.cluster-autoscaler.kubernetes.io/gpu-count: "8"
spec: {replicas: 0}
---
apiVersion: berth.dev/v1alpha1
kind: SizingPolicy
metadata: {name: gpus}
spec:
  mode: Act
  bootSeconds: 300
  forecast: false
  groups: [{kind: MachineDeployment, namespace: default, name: gpus, maxReplicas: 4, price: 20}]

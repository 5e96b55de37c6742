# For `berth sandbox machines`. A real MachineDeployment also needs a template.
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: workers
  namespace: default
  annotations:
    capacity.cluster-autoscaler.kubernetes.io/cpu: "4"
    capacity.cluster-autoscaler.kubernetes.io/memory: 16Gi
spec:
  replicas: 1
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: gpus
  namespace: default
  annotations:
    capacity.cluster-autoscaler.kubernetes.io/cpu: "64"
    capacity.cluster-autoscaler.kubernetes.io/memory: 512Gi
    capacity.cluster-autoscaler.kubernetes.io/gpu-count: "8"
spec:
  replicas: 0

# Already running, with two of gpu-1's eight GPUs.
apiVersion: v1
kind: Pod
metadata: {name: notebook, namespace: ml}
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: registry.example/notebook:1
      resources:
        limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "2"}
---
# The replicas of a Deployment spread over nodes and zones without being told to.
apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway, namespace: ml}
spec:
  replicas: 2
  selector:
    matchLabels: {app: gateway}
  template:
    metadata:
      labels: {app: gateway}
    spec:
      containers:
        - name: main
          image: registry.example/gateway:1
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
# Two workers of three GPUs each. Limits stand in for the missing requests.
apiVersion: batch/v1
kind: Job
metadata: {name: finetune, namespace: ml}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: registry.example/trainer:1
          resources:
            limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "3"}
---
# This one does not fit: it needs all of gpu-1. Without the notebook and the Job, it would.
apiVersion: v1
kind: Pod
metadata: {name: pretrain, namespace: ml}
spec:
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
  containers:
    - name: main
      image: registry.example/trainer:1
      resources:
        limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "8"}

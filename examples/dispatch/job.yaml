# Submit it with `kubectl create`, as often as you like.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: gpu-job-
  namespace: default
  labels: {kueue.x-k8s.io/queue-name: dynamic-gpu-queue}
spec:
  suspend: true
  template:
    metadata:
      annotations: {berth.dev/run-seconds: "600"}  # read only by the sandbox's simulated kubelets
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.example/trainer:1
          resources:
            limits: {cpu: "1", memory: 2Gi, nvidia.com/gpu: "1"}

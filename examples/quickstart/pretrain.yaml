# Two pods of 4 GPUs, which need a whole cluster of the sandbox's fleet.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  labels: {kueue.x-k8s.io/queue-name: default}
spec:
  parallelism: 2
  completions: 2
  activeDeadlineSeconds: 7200
  template:
    metadata:
      annotations: {berth.dev/run-seconds: "3600"}  # read only by the sandbox's simulated kubelets
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: registry.example/trainer:1
          resources:
            limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "4"}

# Create all four on the hub. The first three go with the Job.
apiVersion: v1
kind: ConfigMap
metadata: {name: ddp-script}
data:
  train.py: |
    import torch.distributed as dist

    dist.init_process_group("nccl")
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}")
---
apiVersion: v1
kind: Secret
metadata: {name: ddp-token}
stringData: {MODEL_TOKEN: replace-me}
---
apiVersion: v1
kind: Service
metadata: {name: ddp}
spec:
  clusterIP: None
  selector: {batch.kubernetes.io/job-name: ddp}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ddp
  labels: {kueue.x-k8s.io/queue-name: default}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations: {berth.dev/run-seconds: "60"}  # read only by the sandbox's simulated kubelets
    spec:
      subdomain: ddp
      restartPolicy: Never
      volumes:
        - {name: script, configMap: {name: ddp-script}}
      containers:
        - name: main
          image: registry.example/trainer:1
          command: [torchrun, --nnodes=2, --rdzv-backend=c10d, "--rdzv-endpoint=ddp-0.ddp:29500", /script/train.py]
          envFrom: [{secretRef: {name: ddp-token}}]
          volumeMounts: [{name: script, mountPath: /script}]
          resources:
            limits: {cpu: "1", memory: 2Gi, nvidia.com/gpu: "1"}

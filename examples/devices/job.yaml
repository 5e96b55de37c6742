# Two pods in one rack, each with two large GPUs.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: large-gpus}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 2
            selectors:
              - cel: {expression: "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0"}
---
apiVersion: batch/v1
kind: Job
metadata: {name: one-rack}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: one-rack}
      annotations:
        berth.dev/gang-size: "2"
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      schedulerName: berth
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: large-gpus}]
      containers:
        - name: main
          image: registry.example/trainer:1
          resources:
            requests: {cpu: "1"}
            claims: [{name: gpus}]

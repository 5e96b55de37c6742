# One pod prepares the data. Then two Jobs of two pods train, and those four start together.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: train
  labels: {kueue.x-k8s.io/queue-name: default}
spec:
  replicatedJobs:
    - name: prepare
      template:
        spec:
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: registry.example/prepare:1
                  resources:
                    limits: {cpu: "1", memory: 2Gi}
    - name: workers
      replicas: 2
      dependsOn: [{name: prepare, status: Complete}]
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: registry.example/trainer:1
                  resources:
                    limits: {cpu: "1", memory: 2Gi, nvidia.com/gpu: "1"}

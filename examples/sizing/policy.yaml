apiVersion: berth.dev/v1alpha1
kind: SizingPolicy
metadata:
  name: example
spec:
  mode: Recommend
  groups:
    - {kind: MachineDeployment, namespace: default, name: workers, minReplicas: 1, maxReplicas: 20, price: 0.2}
    - {kind: MachineDeployment, namespace: default, name: gpus, maxReplicas: 4, price: 20}
  history:
    file: demand.csv
    stepSeconds: 60

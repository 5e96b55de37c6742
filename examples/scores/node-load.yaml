# The share of each node's CPU that is in use. The `node` label gives the cluster's scheduler a value for each.
apiVersion: berth.dev/v1alpha1
kind: MetricScore
metadata:
  name: node-load
spec:
  query: >-
    sum by (node) (rate(container_cpu_usage_seconds_total{container!=""}[1m])) / sum by (node) (machine_cpu_cores)
  worst: 1
  best: 0

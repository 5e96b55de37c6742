# The share of the cluster's CPU that was in use at its busiest in the last ten minutes. Less is better.
apiVersion: berth.dev/v1alpha1
kind: MetricScore
metadata:
  name: idle-cpu
spec:
  query: sum(rate(container_cpu_usage_seconds_total{container!=""}[1m])) / sum(machine_cpu_cores)
  window: {seconds: 600, aggregation: Max}
  worst: 0.9
  best: 0

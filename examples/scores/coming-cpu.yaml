# The share of the cluster's CPU that may be in use at its busiest in the next half hour. Less is better.
apiVersion: berth.dev/v1alpha1
kind: MetricScore
metadata:
  name: coming-cpu
spec:
  query: sum(rate(container_cpu_usage_seconds_total{container!=""}[5m])) / sum(machine_cpu_cores)
  forecast: {seconds: 1800}
  intervalSeconds: 60
  worst: 0.9
  best: 0

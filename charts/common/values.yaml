# In each chart, these are under `common`. Under `global.berth` they hold for every chart of a release.
image:
  # No image is published. Build the Dockerfile, and name where you pushed it.
  repository: localhost/berth
  # Default: the chart's appVersion.
  tag: ""
  # sha256:..., which takes the tag's place.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

logLevel: info
# Where pods listen. "::" in an IPv6 cluster.
host: 0.0.0.0

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Closes each pod to all callers but these, which are NetworkPolicy peers. The webhooks stay open.
networkPolicy:
  enabled: false
  metricsFrom: []
  dashboardFrom: []

# As in a pod or container.
env: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# Default: a class of its own, with the highest priority that a user may give, which preempts nothing.
priorityClassName: ""

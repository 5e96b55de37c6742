# The values under `common`, such as the image, are in charts/common/values.yaml.
replicas: 2
resources:
  requests: {cpu: 200m, memory: 256Mi}
# Further flags of its command.
extraArgs: []

# Run `berth install` before each install and upgrade.
installCRDs: true
# Take Kueue's place.
standalone: false
# Decide only the Placements that OCM is told to leave alone.
besideOCM: false

# On a standalone hub that has no ClusterQueue, these namespaces get the queue `default`, with no quota.
starterQueue:
  namespaces: []

# Each is a list of RBAC subjects, such as {kind: Group, name: platform}.
users:
  # They read the fleet, its queues and every Job.
  viewers: []
  # They also change queues, clusters, Placements and scores.
  admins: []
  # By namespace. They submit and manage its Jobs, and read their logs.
  researchers: {}

# One that is off gets no permissions.
controllers:
  availability: true
  dispatch: true
  placement: true
  scorer-health: true
  score-distribution: true

# For clusters' credentials and queues' Placements. It is created if need be, and never deleted.
kueueNamespace: kueue-system
# `berth doctor` looks here by default.
leaseNamespace: kube-system

# The CRDs that JobKinds name, such as tfjobs.kubeflow.org. A standalone hub gets the rights to dispatch them.
jobKinds: []

# Like 90s or 2m. Empty means the flag's default.
dispatch:
  unschedulable-timeout: ""
  scale-up-timeout: ""
  lost-timeout: ""
  keep-finished: ""

# The dashboard, the JSON API and MCP. Each caller needs a Kubernetes token of its own.
serve:
  enabled: false
  allowWrites: false
  # A Secret of type kubernetes.io/tls. Without it, the server makes a certificate, and keeps
  # its authority in the Secret RELEASE-serve-authority.
  tlsSecret: ""
  # For that certificate, besides the Service's names.
  tlsNames: []
  # Speak plain HTTP, because an Ingress or a mesh ends TLS.
  behindTLSProxy: false
  extraArgs: []
  # Where it finds idle GPUs. It takes the values that are under `prometheus` in the agent's chart.
  prometheus: {}
  # With a host, an Ingress is made.
  ingress:
    host: ""
    className: ""
    # Default: the controller's own certificate.
    tlsSecret: ""
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}

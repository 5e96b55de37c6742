# The values under `common`, such as the image, are in charts/common/values.yaml.
resources:
  requests: {cpu: 100m, memory: 192Mi}
# Further flags of its command.
extraArgs: []
# Added to the release's name, to name the objects.
nameSuffix: ""
# Default: the release's.
namespace: ""

# By default the agent reads the Secret that `berth join` left in the release's namespace.
hub:
  # As given to `berth join --addon-name`.
  addonName: dynamic-scoring-framework
  # Instead, a Secret to mount, with the key `kubeconfig` and any files that it names.
  kubeconfigSecret: ""
  # Default: the namespace of the credential's context.
  clusterName: ""

# For MetricScores that name none. The authorities count for scorers too.
prometheus:
  url: ""
  # A Secret with its bearer token, under the key `token`.
  tokenSecret: ""
  # Instead, a user, and a Secret with the key `password`.
  user: ""
  passwordSecret: ""
  # Sent as X-Scope-OrgID.
  tenant: ""
  # A client certificate, in a Secret of type kubernetes.io/tls.
  certificateSecret: ""
  # A ConfigMap with further authorities to trust, under the key `ca.crt`.
  caConfigMap: ""

# Publish resource-usage-score. Without it the agent may not read pods.
resourceScores: true

policyWatcher:
  enabled: false
  # Of the Policies. Default: the cluster's name, which must then be in hub.clusterName, except for an add-on.
  namespace: ""
  claim: policy-watcher-claim
  stableSeconds: 120

# Install on an OCM hub, which then runs the agent in its clusters. `hub` is not used.
addon:
  enabled: false
  # Each is {namespace, name}. With none, create a ManagedClusterAddOn for each cluster.
  placements: []

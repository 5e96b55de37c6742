# The values under `common`, such as the image, are in charts/common/values.yaml.
replicas: 1
resources:
  requests: {cpu: 200m, memory: 256Mi}
# Further flags of its command.
extraArgs: []
# Added to the release's name, to name the objects.
nameSuffix: ""
# Default: the release's.
namespace: ""

# Run `berth install --sizer` before each install and upgrade.
installCRDs: true
# A ConfigMap whose keys are the files that a policy may name as its history.
historyConfigMap: ""
# For placeholder pods, in place of busybox. It must have `sleep`.
placeholderImage: ""
# The resources of infrastructure.cluster.x-k8s.io whose status.capacity the sizer may read.
machineTemplates:
  - awsmachinetemplates
  - azuremachinetemplates
  - gcpmachinetemplates
  - openstackmachinetemplates
  - vspheremachinetemplates

# For the queries of policies. The authorities count for predictors too.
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

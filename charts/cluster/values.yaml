components:
  agent: true
  scheduler: true
  # It needs Cluster API or OpenShift's machines, and does nothing without a SizingPolicy.
  sizer: false

global:
  # Any value of charts/common/values.yaml, such as image.repository, for all three.
  berth: {}

# Each takes the values of its own chart. The agent and the sizer may write the ConfigMaps of their
# namespaces, and the scheduler's configuration is one, so no two share a namespace.
agent:
  nameSuffix: -agent
  # As given to `berth join --addon-namespace`, which creates it.
  namespace: dynamic-scoring
scheduler:
  nameSuffix: -scheduler
sizer:
  nameSuffix: -sizer
  # The release creates it.
  namespace: berth-sizer

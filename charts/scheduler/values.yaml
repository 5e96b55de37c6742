# The values under `common`, such as the image, are in charts/common/values.yaml.
# Of the scheduler, or the coordinator.
replicas: 2
resources:
  requests: {cpu: 500m, memory: 512Mi}
# Further flags of its command.
extraArgs: []
# Added to the release's name, to name the objects.
nameSuffix: ""

# A hub sends Jobs to this scheduler only under this name, with its Lease in this namespace.
schedulerName: berth
leaseNamespace: kube-system
profile: default
# A KubeSchedulerConfiguration: a map, or a file's text from --set-file. The permissions follow it.
config: null

# A coordinator and workers, in place of the one process.
distributed:
  enabled: false
  broker:
    # A Secret with amqp[s]://USER:PASSWORD@HOST[:PORT][/VHOST].
    secret: ""
    key: url
    # A ConfigMap with the broker's authority, under the key `ca.crt`.
    caConfigMap: ""
  queue: epsilon.distributed
  retryQueue: epsilon.backoff
  workers:
    replicas: 2
    # Leave the number of replicas to an autoscaler.
    autoscaled: false
    extraArgs: []
    resources:
      requests: {cpu: "1", memory: 512Mi}

# With examples/gpu-fleet, it uses every kind that `berth plan` reads.
apiVersion: v1
kind: Namespace
metadata: {name: ml, labels: {team: a}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: boxed}
overhead: {podFixed: {cpu: 100m}}
scheduling: {nodeSelector: {topology.kubernetes.io/zone: west-a}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: usual}
spec: {limits: [{type: Container, max: {cpu: "40"}, defaultRequest: {cpu: "1"}}]}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {selector: {app: db}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: late, creationTimestamp: "2026-01-01T00:00:00Z", annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: disk.example
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [west-a]}]}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: disk.example}
spec: {storageCapacity: true}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
metadata: {name: pool}
storageClassName: late
nodeTopology: {}
capacity: 1Ti
---
apiVersion: storage.k8s.io/v1
kind: CSINode
metadata: {name: cpu-1}
spec: {drivers: [{name: disk.example, allocatable: {count: 4}}]}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: spare}
spec: {attacher: disk.example, nodeName: cpu-1, source: {persistentVolumeName: spare}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: spare, labels: {topology.kubernetes.io/zone: west-a}}
spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: disk.example, volumeHandle: a}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: d}, spec: {resources: {requests: {storage: 1Gi}}}}]
  template:
    metadata: {labels: {app: db}}
    spec:
      runtimeClassName: boxed
      containers: [{name: main, ports: [{hostPort: 80}]}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
      topologySpreadConstraints:
        - {maxSkew: 1, minDomains: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}
        - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {}}
---
apiVersion: v1
kind: Pod
metadata:
  name: old
  uid: a
  labels: {app: old}
  annotations: {berth.dev/gpu-device: "0"}
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: old, controller: true}]
spec: {nodeName: cpu-2, priority: 0, containers: [{name: main, resources: {requests: {cpu: "20"}}}]}
status: {phase: Running, startTime: "2026-01-01T00:00:00Z"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: old}
spec: {minAvailable: 50%, selector: {matchLabels: {app: old}}}
---
apiVersion: v1
kind: Pod
metadata: {name: preemptor, creationTimestamp: "2026-01-01T00:00:00Z"}
spec:
  priorityClassName: urgent
  containers: [{name: main, resources: {requests: {cpu: "30"}}}]
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: size, operator: Gt, values: ["1"]}]}}
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: db}}, namespaceSelector: {}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: gang}
spec: {minMember: 1, minResources: {cpu: "1"}}
---
apiVersion: v1
kind: Pod
metadata: {name: member, labels: {scheduling.x-k8s.io/pod-group: gang}}
spec: {containers: [{name: main}]}
---
apiVersion: v1
kind: Pod
metadata:
  name: sharer
  labels: {scheduling.x-k8s.io/pod-group: solo}
  annotations: {berth.dev/gang-size: "1"}
spec:
  tolerations: [{operator: Exists}]
  containers: [{name: main, resources: {limits: {berth.dev/gpu-milli: "500"}}}]
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: Placement
metadata:
  name: spread
  namespace: ml
  annotations:
    berth.dev/switch-margin: "5"
    berth.dev/dwell-time: 10m
    berth.dev/selected-at: '{"oregon": "2026-01-01T00:00:00Z"}'
spec:
  numberOfClusters: 2
  tolerations: [{key: cluster.open-cluster-management.io/unreachable, operator: Exists, tolerationSeconds: 60}]
  predicates: [{requiredClusterSelector: {celSelector: {celExpressions: ['managedCluster.metadata.name != ""']}}}]
  prioritizerPolicy: {configurations: [{scoreCoordinate: {builtIn: ResourceAllocatableCPU}, weight: 2}]}
  spreadPolicy: {spreadConstraints: [{topologyKey: accelerator, topologyKeyType: Label, maxSkew: 1}]}
  decisionStrategy: {groupStrategy: {clustersPerDecisionGroup: 50%}}
---
apiVersion: cluster.open-cluster-management.io/v1beta1
kind: PlacementDecision
metadata: {name: spread-1, namespace: ml, labels: {cluster.open-cluster-management.io/placement: spread}}
status: {decisions: [{clusterName: oregon, reason: ""}]}
---
apiVersion: cluster.open-cluster-management.io/v1
kind: ManagedCluster
metadata: {name: lima, labels: {accelerator: l4}}
spec: {taints: [{key: cluster.open-cluster-management.io/unreachable, effect: NoSelect, timeAdded: "2026-01-01T00:00:00Z"}]}
status: {allocatable: {cpu: "8"}, capacity: {cpu: "8"}}

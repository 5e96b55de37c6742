# The hub's account in a cluster that `berth join` cannot be used on. Apply it to that cluster.
# Repeat the last Role and RoleBinding for each namespace that may receive Jobs.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-dispatch, namespace: kube-system}
---
# Kubernetes puts a token that does not expire into this.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: berth-dispatch-token
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: berth-dispatch}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-dispatch}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, pods, persistentvolumeclaims, persistentvolumes, limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [berth.dev], resources: [sizingpolicies], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaimtemplates, resourceclaims]
    verbs: [list, watch]
  - {apiGroups: [kueue.x-k8s.io], resources: [topologies], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-sizer], verbs: [list]}
  # Kueue watches these two in all namespaces. For a standalone hub, leave them out.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - apiGroups: [jobset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org, leaderworkerset.x-k8s.io]
    resources: [jobsets, rayjobs, rayclusters, pytorchjobs, mpijobs, trainjobs, leaderworkersets, clustertrainingruntimes]
    verbs: [list, watch]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-dispatch}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-dispatch}
subjects: [{kind: ServiceAccount, name: berth-dispatch, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-dispatch-lease, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-scheduler], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-dispatch-lease, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-dispatch-lease}
subjects: [{kind: ServiceAccount, name: berth-dispatch, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-dispatch, namespace: default}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [get, update, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status], verbs: [get, update, patch]}
  - apiGroups: [jobset.x-k8s.io, ray.io, kubeflow.org, trainer.kubeflow.org, leaderworkerset.x-k8s.io]
    resources: [jobsets, rayjobs, rayclusters, pytorchjobs, mpijobs, trainjobs, leaderworkersets]
    verbs: [get, list, watch, create, update, patch, delete]
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [secrets, configmaps, serviceaccounts], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [berth-ended-jobs], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-dispatch, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-dispatch}
subjects: [{kind: ServiceAccount, name: berth-dispatch, namespace: kube-system}]

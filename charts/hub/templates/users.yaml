{{- define "hub.users.kinds" }}
cluster.open-cluster-management.io:
  [managedclusters, managedclustersets, managedclustersetbindings, placements, placementdecisions, addonplacementscores]
kueue.x-k8s.io: [clusterqueues, localqueues, cohorts, resourceflavors, admissionchecks, workloadpriorityclasses, topologies]
dynamic-scoring.open-cluster-management.io: [dynamicscorers, dynamicscoringconfigs]
berth.dev: [metricscores]
{{- end }}

{{- /* Neither role reads a Secret. */}}
{{- define "hub.users.viewer" }}
{{- range $group, $resources := include "hub.users.kinds" . | fromYaml }}
- {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: [get, list, watch]}
{{- end }}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads, multikueueclusters, multikueueconfigs], verbs: [get, list, watch]}
- {apiGroups: [berth.dev], resources: [jobkinds, sizingpolicies], verbs: [get, list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, list, watch]}
- {apiGroups: [ray.io], resources: [rayjobs, rayclusters], verbs: [get, list, watch]}
- {apiGroups: [kubeflow.org, trainer.kubeflow.org], resources: [pytorchjobs, mpijobs, trainjobs], verbs: [get, list, watch]}
- {apiGroups: [apps, leaderworkerset.x-k8s.io], resources: [deployments, leaderworkersets], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
{{- end }}

{{- define "hub.users.admin" }}
{{- include "hub.users.viewer" . }}
{{- range $group, $resources := include "hub.users.kinds" . | fromYaml }}
- {apiGroups: [{{ $group }}], resources: {{ toJson $resources }}, verbs: [create, update, patch, delete]}
{{- end }}
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclustersets/bind, managedclustersets/join], verbs: [create]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [addonplacementscores/status], verbs: [patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads, workloads/status, multikueueclusters], verbs: [patch]}
{{- end }}

{{- define "hub.users.binding" }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ first . | quote }}}
subjects: {{ last . | toJson }}
{{- end }}

{{- range $role, $subjects := dict "viewer" (.Values.users).viewers "admin" (.Values.users).admins }}
{{- $name := print $.Release.Name "-" $role }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $name }}
rules: {{- include (print "hub.users." $role) $ | indent 2 }}
{{- with $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $name }}
{{- include "hub.users.binding" (list $name .) }}
{{- if $.Values.controllers.dispatch }}
---
# The record of usage is in that namespace's ConfigMaps.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Values.kueueNamespace }}
{{- include "hub.users.binding" (list (print $.Release.Name "-usage") .) }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ print .Release.Name "-usage" | quote }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [list]}

{{- range $namespace, $subjects := (.Values.users).researchers }}
{{- if not $.Values.standalone }}
{{- fail "users.researchers: only a standalone hub has their role; set standalone=true" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ print $.Release.Name "-researchers" | quote }}
  namespace: {{ quote $namespace }}
{{- include "hub.users.binding" (list "berth-researcher" $subjects) }}
{{- end }}

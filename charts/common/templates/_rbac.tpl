{{/* A process's ServiceAccount, with a role and a binding for the cluster and for each namespace in its rules. */}}
{{- define "common.account" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "common.metadata" . | nindent 2 }}
{{- $scopes := dict }}
{{- range .rules }}
{{- $scope := .namespace | default "" }}
{{- $_ := set $scopes $scope (append (get $scopes $scope | default list) (omit . "namespace")) }}
{{- end }}
{{- /* Releases in different namespaces may have one name. */}}
{{- $name := print .namespace ":" .name }}
{{- range $scope, $rules := $scopes }}
{{- $kind := ternary "ClusterRole" "Role" (empty $scope) }}
{{- $metadata := dict "name" $name "labels" $.labels }}
{{- with $scope }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with $.hook }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $.name }}, namespace: {{ quote $.namespace }}}
{{- end }}
{{- end }}

{{/* The rules of a process that elects a leader and records Events. Takes (list NAMESPACE LEASE). */}}
{{- define "common.rules.leader" -}}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create], namespace: {{ first . | quote }}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ last . | quote }}]
  verbs: [get, patch]
  namespace: {{ first . | quote }}
{{- end }}

{{/* To read what decides whether a pod fits a node. Takes the verbs. */}}
{{- define "common.rules.fit" -}}
- apiGroups: [""]
  resources: [namespaces, nodes, pods, persistentvolumes, persistentvolumeclaims]
  verbs: {{ toJson . }}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: {{ toJson . }}
- {apiGroups: [kueue.x-k8s.io], resources: [topologies], verbs: {{ toJson . }}}
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
  verbs: {{ toJson . }}
{{- end }}

{{/* To read the same, and what groups pods for spreading. */}}
{{- define "common.rules.scheduling" -}}
{{ include "common.rules.fit" . }}
- {apiGroups: [""], resources: [services, replicationcontrollers], verbs: {{ toJson . }}}
- {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: {{ toJson . }}}
{{- end }}

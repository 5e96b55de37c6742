{{- define "agent.process" }}
{{- $addon := .Values.addon.enabled }}
{{- $hub := .Values.hub }}
{{- $watcher := .Values.policyWatcher }}
{{- /* OCM fills in its variables. Its work agent puts the scores' ConfigMap in dynamic-scoring. */}}
{{- $cluster := ternary "{{CLUSTER_NAME}}" $hub.clusterName $addon }}
{{- $namespace := ternary "dynamic-scoring" (.Values.namespace | default .Release.Namespace) $addon }}
component: agent
namespace: {{ quote $namespace }}
replicas: 1
alone: true
resources: {{ toJson .Values.resources }}
extraArgs: {{ toJson .Values.extraArgs }}
args:
  - agent
  - {{ print "--addon-namespace=" $namespace | quote }}
  {{- if $addon }}
  - {{ quote "--hub-kubeconfig={{HUB_KUBECONFIG}}" }}
  {{- else if $hub.kubeconfigSecret }}
  - --hub-kubeconfig=/etc/berth/hub/kubeconfig
  {{- else }}
  - {{ print "--addon-name=" $hub.addonName | quote }}
  {{- end }}
  {{- with $cluster }}
  - {{ print "--cluster-name=" . | quote }}
  {{- end }}
  {{- include "common.prometheus.args" .Values.prometheus | indent 2 }}
  {{- if not .Values.resourceScores }}
  - --no-resource-scores
  {{- end }}
  {{- if $watcher.enabled }}
  - --policy-watcher
  - {{ print "--policy-claim=" $watcher.claim | quote }}
  - --policy-stable-seconds={{ int $watcher.stableSeconds }}
  {{- with $watcher.namespace }}
  - {{ print "--policy-namespace=" . | quote }}
  {{- end }}
  {{- end }}
files:
  {{- include "common.prometheus.files" .Values.prometheus | indent 2 }}
  {{- if and $hub.kubeconfigSecret (not $addon) }}
  hub: {secret: {secretName: {{ quote $hub.kubeconfigSecret }}}}
  {{- end }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [cluster.open-cluster-management.io], resources: [clusterclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch, delete], namespace: {{ quote $namespace }}}
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch], namespace: {{ quote $namespace }}}
  {{- if not (or $addon $hub.kubeconfigSecret) }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ print $hub.addonName "-hub-kubeconfig" | quote }}]
    verbs: [get, patch]
    namespace: {{ quote $namespace }}
  {{- end }}
  {{- if .Values.resourceScores }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims], verbs: [list, watch]}
  {{- end }}
  {{- if $watcher.enabled }}
  - apiGroups: [policy.open-cluster-management.io]
    resources: [policies]
    verbs: [list, watch]
    namespace: {{ $watcher.namespace | default $cluster | required "policyWatcher: set its namespace, or hub.clusterName" | quote }}
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [clusterclaims]
    resourceNames: [{{ quote $watcher.claim }}]
    verbs: [get, create, patch]
  {{- end }}
{{- end }}

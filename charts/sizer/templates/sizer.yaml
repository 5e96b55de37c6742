{{- define "sizer.process" }}
{{- $namespace := .Values.namespace | default .Release.Namespace }}
{{- $placeholders := print $namespace "-placeholders" }}
component: sizer
namespace: {{ quote $namespace }}
replicas: {{ .Values.replicas }}
resources: {{ toJson .Values.resources }}
extraArgs: {{ toJson .Values.extraArgs }}
args:
  - sizer
  {{- /* It writes ConfigMaps beside its Lease, which it should not be able to do in kube-system. */}}
  - {{ print "--lease-namespace=" $namespace | quote }}
  - {{ print "--placeholder-namespace=" $placeholders | quote }}
  {{- with .Values.placeholderImage }}
  - {{ print "--placeholder-image=" . | quote }}
  {{- end }}
  {{- include "common.prometheus.args" .Values.prometheus | indent 2 }}
  {{- if .Values.historyConfigMap }}
  - --history-dir=/etc/berth/history
  {{- end }}
files:
  {{- include "common.prometheus.files" .Values.prometheus | indent 2 }}
  {{- with .Values.historyConfigMap }}
  history: {configMap: {name: {{ quote . }}}}
  {{- end }}
rules:
  {{- include "common.rules.leader" (list $namespace "berth-sizer") | nindent 2 }}
  {{- include "common.rules.fit" (list "list" "watch") | nindent 2 }}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, patch], namespace: {{ quote $namespace }}}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, create, patch, delete], namespace: {{ quote $placeholders }}}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, create, patch, delete], namespace: {{ quote $placeholders }}}
  - {apiGroups: [""], resources: [podtemplates], verbs: [create, patch, delete], namespace: {{ quote $placeholders }}}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.k8s.io], resources: [podgroups], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list], namespace: kube-system}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: [list]}
  - {apiGroups: [berth.dev], resources: [sizingpolicies], verbs: [list, watch]}
  - {apiGroups: [berth.dev], resources: [sizingpolicies/status], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments, machinepools, machines], verbs: [list, patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments/scale, machinepools/scale], verbs: [patch]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [list]}
  {{- with .Values.machineTemplates }}
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: {{ toJson . }}, verbs: [list]}
  {{- end }}
  - {apiGroups: [machine.openshift.io], resources: [machinesets, machines], verbs: [list, patch]}
  - {apiGroups: [machine.openshift.io], resources: [machinesets/scale], verbs: [patch]}
{{- end }}

{{- include "common.deployment" (list . "sizer.process") }}

{{- define "scheduler.process" }}
{{- $distributed := .Values.distributed }}
component: scheduler
replicas: {{ .Values.replicas }}
resources: {{ toJson .Values.resources }}
extraArgs: {{ toJson .Values.extraArgs }}
{{- include "scheduler.inputs" . }}
args:
  {{- if $distributed.enabled }}
  - coordinator
  - {{ print "--default-queue=" $distributed.queue | quote }}
  - {{ print "--retry-queue=" $distributed.retryQueue | quote }}
  {{- else }}
  - scheduler
  {{- end }}
  - {{ print "--lease-namespace=" .Values.leaseNamespace | quote }}
  {{- include "scheduler.args" . | nindent 2 }}
rules:
  {{- include "scheduler.rules" . | nindent 2 }}
  {{- include "common.rules.leader" (list .Values.leaseNamespace (print .Values.schedulerName "-scheduler")) | nindent 2 }}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  {{- if include "scheduler.preempts" . }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
{{- end }}

{{- include "common.deployment" (list . "scheduler.process") }}
---
# Without this, the API server queues the Lease's renewals with the Bindings of the same account.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ print .Release.Namespace "." (include "common.name" .) | quote }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "common.name" . | quote }}, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, patch]
          namespaces: [{{ quote .Values.leaseNamespace }}]
{{- if .Values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "common.name" . | quote }}
  namespace: {{ quote .Release.Namespace }}
data:
  config.yaml: |
    {{- include "scheduler.config" . | nindent 4 }}
{{- end }}

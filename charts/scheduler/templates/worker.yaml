{{- define "scheduler.worker" }}
{{- $workers := .Values.distributed.workers }}
component: worker
suffix: -worker
{{- if not $workers.autoscaled }}
replicas: {{ $workers.replicas }}
{{- end }}
resources: {{ toJson $workers.resources }}
extraArgs: {{ toJson $workers.extraArgs }}
{{- include "scheduler.inputs" . }}
args:
  - worker
  - {{ print "--receive-queue=" .Values.distributed.queue | quote }}
  {{- include "scheduler.args" . | nindent 2 }}
rules:
  {{- include "scheduler.rules" . | nindent 2 }}
{{- end }}

{{- if .Values.distributed.enabled }}
{{- include "common.deployment" (list . "scheduler.worker") }}
{{- end }}

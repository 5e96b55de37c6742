{{- define "hub.process" }}
{{- $on := .Values.controllers }}
{{- $standalone := .Values.standalone }}
component: hub
replicas: {{ .Values.replicas }}
resources: {{ toJson .Values.resources }}
extraArgs: {{ toJson .Values.extraArgs }}
webhook: {{ $standalone }}
args:
  - hub
  - {{ print "--lease-namespace=" .Values.leaseNamespace | quote }}
  - {{ print "--kueue-namespace=" .Values.kueueNamespace | quote }}
  {{- range $name, $enabled := $on }}
  {{- if not $enabled }}
  - {{ print "--disable=" $name | quote }}
  {{- end }}
  {{- end }}
  {{- range $flag, $duration := .Values.dispatch }}
  {{- if $duration }}
  - {{ print "--" $flag "=" $duration | quote }}
  {{- end }}
  {{- end }}
  {{- if .Values.besideOCM }}
  - --beside-ocm
  {{- end }}
  {{- if $standalone }}
  - --standalone
  - {{ print "--webhook-service=" .Release.Namespace "/" .Release.Name | quote }}
  {{- end }}
rules:
  {{- include "common.rules.leader" (list .Values.leaseNamespace "berth-hub") | nindent 2 }}
  {{- range $name, $enabled := $on }}
  {{- if $enabled }}
  {{- include (print "hub.rules." $name) $ | nindent 2 }}
  {{- end }}
  {{- end }}
  {{- if $standalone }}
  {{- include "hub.rules.webhooks" . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if not (has true (values .Values.controllers)) }}
{{- fail "controllers: all are off; switch one on" }}
{{- end }}
{{- include "common.deployment" (list . "hub.process") }}

{{/* The configuration, less its connection: a pod has its service account. */}}
{{- define "scheduler.config" }}
{{- $config := .Values.config | default dict }}
{{- if kindIs "string" $config }}
{{- $config = fromYaml $config }}
{{- with $config.Error }}{{ fail (print "config: " .) }}{{ end }}
{{- if not $config }}{{ fail "config: Helm reads only the first YAML document, and it is empty; remove it" }}{{ end }}
{{- end }}
{{- omit $config "clientConnection" | toYaml }}
{{- end }}

{{/* Not empty if some profile has DefaultPreemption. A later entry of the list overrides an earlier one. */}}
{{- define "scheduler.preempts" }}
{{- range (include "scheduler.config" . | fromYaml).profiles | default (list dict) }}
{{- $plugins := .plugins | default dict }}
{{- $preempts := true }}
{{- range list $plugins.multiPoint $plugins.postFilter | compact }}
{{- range .disabled }}{{ if has .name (list "*" "DefaultPreemption") }}{{ $preempts = false }}{{ end }}{{ end }}
{{- range .enabled }}{{ if eq .name "DefaultPreemption" }}{{ $preempts = true }}{{ end }}{{ end }}
{{- end }}
{{- if $preempts }}yes{{ end }}
{{- end }}
{{- end }}

{{/* What the scheduler, the coordinator and the workers share. */}}
{{- define "scheduler.args" -}}
- {{ print "--scheduler-name=" .Values.schedulerName | quote }}
- {{ print "--profile=" .Values.profile | quote }}
{{- if .Values.config }}
- --config=/etc/berth/config/config.yaml
{{- end }}
{{- if and .Values.distributed.enabled .Values.distributed.broker.caConfigMap }}
- --amqp-ca-file=/etc/berth/broker/ca.crt
{{- end }}
{{- end }}

{{- define "scheduler.inputs" }}
{{- $distributed := .Values.distributed }}
files:
  {{- if .Values.config }}
  config: {configMap: {name: {{ include "common.name" . | quote }}}}
  {{- end }}
  {{- if and $distributed.enabled $distributed.broker.caConfigMap }}
  broker: {configMap: {name: {{ quote $distributed.broker.caConfigMap }}}}
  {{- end }}
{{- if .Values.config }}
{{- /* It is read once, so a change must replace the pods. */}}
annotations: {berth.dev/config: {{ include "scheduler.config" . | sha256sum | quote }}}
{{- end }}
{{- if $distributed.enabled }}
env:
  - name: AMQP_URL
    valueFrom:
      secretKeyRef:
        name: {{ required "distributed.broker.secret: name the Secret that has the broker's URL" $distributed.broker.secret | quote }}
        key: {{ quote $distributed.broker.key }}
{{- end }}
{{- end }}

{{- define "scheduler.rules" -}}
{{ include "common.rules.scheduling" (list "list" "watch") }}
{{- range (include "scheduler.config" . | fromYaml).profiles }}
{{- range .pluginConfig }}
{{- if eq .name "NodeLoad" }}
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch], namespace: {{ (.args).namespace | default "dynamic-scoring" | quote }}}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

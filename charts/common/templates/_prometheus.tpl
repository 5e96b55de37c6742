{{/* The flags and files for the values under `prometheus`, which they take. */}}
{{- define "common.prometheus.args" }}
{{- with .url }}
- {{ print "--prometheus=" . | quote }}
{{- end }}
{{- if .tokenSecret }}
{{- $_ := required "prometheus.tokenSecret is sent only to prometheus.url; set that too" .url }}
- --prometheus-token-file=/etc/berth/prometheus/token
{{- end }}
{{- if .caConfigMap }}
- --ca-file=/etc/berth/authority/ca.crt
{{- end }}
{{- end }}

{{- define "common.prometheus.files" }}
{{- with .tokenSecret }}
prometheus: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- with .caConfigMap }}
authority: {configMap: {name: {{ quote . }}}}
{{- end }}
{{- end }}

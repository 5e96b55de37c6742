{{/* The flags and files for the values under `prometheus`, which they take. */}}
{{- define "common.prometheus.args" }}
{{- with .url }}
- {{ print "--prometheus=" . | quote }}
{{- end }}
{{- range $name := list "tokenSecret" "tenant" "user" "passwordSecret" "certificateSecret" }}
{{- if get $ $name }}
{{- $_ := required (print "prometheus." $name " is sent only to prometheus.url; set that too") $.url }}
{{- end }}
{{- end }}
{{- if .tokenSecret }}
- --prometheus-token-file=/etc/berth/prometheus/token
{{- end }}
{{- with .tenant }}
- {{ print "--prometheus-tenant=" . | quote }}
{{- end }}
{{- if or .user .passwordSecret }}
{{- if or .tokenSecret (not (and .user .passwordSecret)) }}
{{- fail "set prometheus.user and prometheus.passwordSecret together, and without prometheus.tokenSecret" }}
{{- end }}
- {{ print "--prometheus-user=" .user | quote }}
- --prometheus-password-file=/etc/berth/password/password
{{- end }}
{{- if .certificateSecret }}
- --prometheus-cert-file=/etc/berth/certificate/tls.crt
- --prometheus-key-file=/etc/berth/certificate/tls.key
{{- end }}
{{- if .caConfigMap }}
- --ca-file=/etc/berth/authority/ca.crt
{{- end }}
{{- end }}

{{- define "common.prometheus.files" }}
{{- range $name, $secret := dict "prometheus" .tokenSecret "password" .passwordSecret "certificate" .certificateSecret }}
{{- with $secret }}
{{ $name }}: {secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}
{{- with .caConfigMap }}
authority: {configMap: {name: {{ quote . }}}}
{{- end }}
{{- end }}

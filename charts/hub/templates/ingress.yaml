{{- $serve := .Values.serve }}
{{- with $serve.ingress }}
{{- if .host }}
{{- if not $serve.enabled }}
{{- fail "serve.ingress.host leads to the dashboard; set serve.enabled=true" }}
{{- end }}
{{- if not (or $serve.behindTLSProxy .annotations) }}
{{- fail "serve.ingress: the dashboard speaks HTTPS; set serve.behindTLSProxy=true, or tell your controller so in serve.ingress.annotations" }}
{{- end }}
{{- $name := print $.Release.Name "-serve" }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $.Release.Namespace }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- /* Always, since callers send their tokens. */}}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: {{ quote $name }}, port: {number: 8080}}}}
{{- end }}
{{- end }}

{{- /* A Role needs its namespace, and on a new hub neither Kueue nor `berth join` has made this one. */}}
{{- $name := .Values.kueueNamespace }}
{{- if and (or .Values.controllers.dispatch .Values.serve.enabled) (ne $name .Release.Namespace) }}
{{- if not (lookup "v1" "Namespace" "" $name) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $name }}
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end }}

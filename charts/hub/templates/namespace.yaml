{{- /* A Role needs its namespace, and on a new hub neither Kueue nor `berth join` has made this one. */}}
{{- $name := .Values.kueueNamespace }}
{{- if and (or .Values.controllers.dispatch .Values.serve.enabled) (ne $name .Release.Namespace) }}
{{- $found := lookup "v1" "Namespace" "" $name }}
{{- /* One that this release made stays in it: Helm may fail to roll back to a kept object that was dropped. */}}
{{- $notes := dig "metadata" "annotations" dict $found }}
{{- $owner := print (get $notes "meta.helm.sh/release-namespace") "/" (get $notes "meta.helm.sh/release-name") }}
{{- if or (not $found) (eq $owner (print .Release.Namespace "/" .Release.Name)) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $name }}
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end }}

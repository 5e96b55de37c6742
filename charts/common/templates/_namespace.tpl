{{/* A namespace that is created if it is absent, and never deleted. Takes (list . NAME). */}}
{{- define "common.keptNamespace" }}
{{- $ := first . }}
{{- $name := last . }}
{{- $found := lookup "v1" "Namespace" "" $name }}
{{- /* One that this release made stays in it: Helm may fail to roll back to a kept object that was dropped. */}}
{{- $notes := dig "metadata" "annotations" dict $found }}
{{- $owner := print (get $notes "meta.helm.sh/release-namespace") "/" (get $notes "meta.helm.sh/release-name") }}
{{- if and (ne $name $.Release.Namespace) (or (not $found) (eq $owner (print $.Release.Namespace "/" $.Release.Name))) }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $name }}
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- end }}

{{- $taken := dict }}
{{- range $name, $enabled := .Values.components }}
{{- if $enabled }}
{{- $namespace := (get $.Values $name).namespace | default $.Release.Namespace }}
{{- with get $taken $namespace }}
{{- fail (printf "the %s and the %s would share the namespace %s; install the release in another, such as berth" . $name $namespace) }}
{{- end }}
{{- $_ := set $taken $namespace $name }}
{{- end }}
{{- end }}
{{- if and .Values.components.sizer .Values.sizer.namespace }}
{{- /* It has the sizer's history. */}}
{{- include "common.keptNamespace" (list . .Values.sizer.namespace) }}
{{- end }}

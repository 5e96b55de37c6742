{{- /* A Role needs its namespace, and on a new hub neither Kueue nor `berth join` has made this one. */}}
{{- if or .Values.controllers.dispatch .Values.serve.enabled }}
{{- include "common.keptNamespace" (list . .Values.kueueNamespace) }}
{{- end }}

{{- if not .Values.addon.enabled }}
{{- include "common.deployment" (list . "agent.process") }}
{{- end }}

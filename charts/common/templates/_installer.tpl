{{/*
`berth install` as a hook. Helm's own crds/ folder never upgrades a CRD, and a template would take over, and
later delete, another product's. The hook's account and rights last only while it runs.
*/}}
{{- define "common.installer" }}
{{- with include "common.process" . | fromJson }}
{{- $_ := set . "resources" (dict "requests" (dict "cpu" "100m" "memory" "128Mi")) }}
{{- $_ = set . "hook" (dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-weight" "0" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed") }}
{{- include "common.account" . }}
{{- /* A Job that failed stays, for its log. */}}
{{- $_ = set .hook "helm.sh/hook-weight" "1" }}
{{- $_ = set .hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: 280
  ttlSecondsAfterFinished: 86400
  template:
    {{- include "common.pod" . | nindent 4 }}
{{- end }}
{{- end }}

{{- define "sizer.install" }}
component: install
suffix: -install
args: [install, --sizer]
rules:
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [sizingpolicies.berth.dev]
    verbs: [get, create, patch]
{{- end }}

{{- if .Values.installCRDs }}
{{- include "common.installer" (list . "sizer.install") }}
{{- end }}

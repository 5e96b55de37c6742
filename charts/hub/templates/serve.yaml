{{- define "hub.serve" }}
{{- $serve := .Values.serve }}
{{- $name := print .Release.Name "-serve" }}
{{- $ownCertificate := not (or $serve.tlsSecret $serve.behindTLSProxy) }}
component: serve
suffix: -serve
replicas: 1
resources: {{ toJson $serve.resources }}
extraArgs: {{ toJson $serve.extraArgs }}
page: {{ if $serve.behindTLSProxy }}HTTP{{ else }}HTTPS{{ end }}
args:
  - serve
  - --require-token
  - {{ print "--kueue-namespace=" .Values.kueueNamespace | quote }}
  {{- if $serve.allowWrites }}
  - --allow-writes
  {{- end }}
  {{- if $serve.behindTLSProxy }}
  - --behind-tls-proxy
  {{- end }}
  {{- if $ownCertificate }}
  - {{ print "--tls-authority-secret=" .Release.Namespace "/" $name "-authority" | quote }}
  {{- $service := print $name "." .Release.Namespace }}
  {{- range concat (list $name $service (print $service ".svc") (print $service ".svc.cluster.local")) ($serve.tlsNames | default list) }}
  - {{ print "--tls-name=" . | quote }}
  {{- end }}
  {{- end }}
  {{- if $serve.tlsSecret }}
  - --tls-cert-file=/etc/berth/tls/tls.crt
  - --tls-key-file=/etc/berth/tls/tls.key
  {{- end }}
  {{- include "common.prometheus.args" ($serve.prometheus | default dict) | indent 2 }}
files:
  {{- include "common.prometheus.files" ($serve.prometheus | default dict) | indent 2 }}
  {{- with $serve.tlsSecret }}
  tls: {secret: {secretName: {{ quote . }}}}
  {{- end }}
rules:
  {{- include "hub.rules.fleet" . | nindent 2 }}
  {{- include "common.rules.scheduling" (list "list") | nindent 2 }}
  - {apiGroups: [""], resources: [limitranges], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [secrets], verbs: [get], namespace: {{ quote .Values.kueueNamespace }}}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-hub], verbs: [get], namespace: kube-system}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list]}
  - {apiGroups: [berth.dev], resources: [metricscores, sizingpolicies], verbs: [list]}
  - {apiGroups: [cluster.open-cluster-management.io], resources: [placements], verbs: [get]}
  - {apiGroups: [dynamic-scoring.open-cluster-management.io], resources: [dynamicscorers], verbs: [list]}
  - {apiGroups: [policy.open-cluster-management.io], resources: [policies, placementbindings], verbs: [list]}
  - {apiGroups: [work.open-cluster-management.io], resources: [manifestworkreplicasets], verbs: [list]}
  - {apiGroups: [kueue.x-k8s.io], resources: [multikueueclusters], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, workloads], verbs: [list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, cohorts, resourceflavors, admissionchecks, workloadpriorityclasses, multikueueconfigs]
    verbs: [list]
  {{- /* The dashboard's usage, timelines and other kinds of job. */}}
  - {apiGroups: [""], resources: [configmaps], verbs: [list], namespace: {{ quote .Values.kueueNamespace }}}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [berth.dev], resources: [jobkinds], verbs: [list]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list]}
  {{- range include "hub.jobKinds" . | splitList " " }}
  {{- $name := splitn "." 2 . }}
  - {apiGroups: [{{ quote $name._1 }}], resources: [{{ quote $name._0 }}], verbs: [list]}
  {{- end }}
  {{- if $ownCertificate }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ print $name "-authority" | quote }}]
    verbs: [get, patch]
    namespace: {{ quote .Release.Namespace }}
  {{- end }}
  {{- if $serve.allowWrites }}
  - {apiGroups: [cluster.open-cluster-management.io], resources: [placements], verbs: [create, patch, delete]}
  - {apiGroups: [policy.open-cluster-management.io], resources: [placementbindings], verbs: [create, patch, delete]}
  {{- end }}
{{- end }}

{{- if .Values.serve.enabled }}
{{- $serve := .Values.serve }}
{{- if and $serve.tlsSecret $serve.behindTLSProxy }}
{{- fail "serve.tlsSecret and serve.behindTLSProxy are both set; remove one" }}
{{- end }}
{{- include "common.deployment" (list . "hub.serve") }}
{{- if not (or $serve.tlsSecret $serve.behindTLSProxy) }}
---
# The server fills it in, and so needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: {{ print .Release.Name "-serve-authority" | quote }}
  namespace: {{ quote .Release.Namespace }}
{{- end }}
{{- end }}

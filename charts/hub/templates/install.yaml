{{- define "hub.install" }}
component: install
suffix: -install
args:
  - install
  {{- if .Values.standalone }}
  - --standalone
  {{- end }}
  {{- range (.Values.starterQueue).namespaces }}
  - {{ print "--starter-queue=" . | quote }}
  {{- end }}
rules:
  {{- with (.Values.starterQueue).namespaces }}
  - {apiGroups: [""], resources: [namespaces], resourceNames: {{ toJson . }}, verbs: [get]}
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [list]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [resourceflavors, clusterqueues, localqueues]
    resourceNames: [default]
    verbs: [get, create, patch]
  {{- end }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, create, patch]
    resourceNames:
      - addonplacementscores.cluster.open-cluster-management.io
      - clusterclaims.cluster.open-cluster-management.io
      - dynamicscorers.dynamic-scoring.open-cluster-management.io
      - dynamicscoringconfigs.dynamic-scoring.open-cluster-management.io
      - managedclusters.cluster.open-cluster-management.io
      - managedclustersetbindings.cluster.open-cluster-management.io
      - managedclustersets.cluster.open-cluster-management.io
      - manifestworks.work.open-cluster-management.io
      - metricscores.berth.dev
      - placementdecisions.cluster.open-cluster-management.io
      - placements.cluster.open-cluster-management.io
      - podgroups.scheduling.x-k8s.io
      {{- if .Values.standalone }}
      - jobkinds.berth.dev
      {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [berth-cluster-sets]
    verbs: [get, create, patch, delete]
  {{- /* To see whether OCM checks the same rights. */}}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [managedclustersetbindingvalidators.admission.cluster.open-cluster-management.io]
    verbs: [get]
  {{- /* For the dry run that shows the policy to be in force. */}}
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclustersetbindings]
    resourceNames: [berth-cluster-sets]
    verbs: [create, patch]
    namespace: default
  {{- if .Values.standalone }}
  {{- include "hub.rules.registration" (list "get" "create" "patch") | nindent 2 }}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [jobqueries.berth.dev], verbs: [get, create, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [berth-workloads]
    verbs: [get, create, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [berth-job-viewer, berth-researcher]
    verbs: [get, create, patch, escalate]
  {{- end }}
{{- end }}

{{- if and (.Values.starterQueue).namespaces (not (and .Values.standalone .Values.installCRDs)) }}
{{- fail "starterQueue needs standalone=true and installCRDs=true" }}
{{- end }}
{{- if .Values.installCRDs }}
{{- include "common.installer" (list . "hub.install") }}
{{- end }}

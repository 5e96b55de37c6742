{{/* What each controller may do. The tests hold these equal to what the code asks for at start-up. */}}

{{- define "hub.rules.availability" -}}
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclusters], verbs: [list, watch, patch]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclusters/status], verbs: [patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [managed-cluster-lease], verbs: [get, list, watch]}
{{- end }}

{{- define "hub.rules.fleet" -}}
- apiGroups: [cluster.open-cluster-management.io]
  resources:
    [managedclusters, managedclustersets, managedclustersetbindings, addonplacementscores, placements, placementdecisions]
  verbs: [list, watch]
{{- end }}

{{- define "hub.rules.placement" -}}
{{ include "hub.rules.fleet" . }}
- {apiGroups: [cluster.open-cluster-management.io], resources: [placementdecisions], verbs: [create, patch, delete]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [placements/status, placementdecisions/status], verbs: [patch]}
{{- /* To see whether OCM's own controller runs. */}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
{{- end }}

{{- define "hub.rules.scorer-health" -}}
- {apiGroups: [dynamic-scoring.open-cluster-management.io], resources: [dynamicscorers], verbs: [list, watch]}
- {apiGroups: [dynamic-scoring.open-cluster-management.io], resources: [dynamicscorers/status], verbs: [patch]}
{{- end }}

{{- define "hub.rules.score-distribution" -}}
{{ include "hub.rules.scorer-health" . }}
- {apiGroups: [dynamic-scoring.open-cluster-management.io], resources: [dynamicscoringconfigs], verbs: [list, watch, patch]}
- {apiGroups: [dynamic-scoring.open-cluster-management.io], resources: [dynamicscoringconfigs/status], verbs: [patch]}
- {apiGroups: [berth.dev], resources: [metricscores], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [metricscores/status], verbs: [patch]}
- {apiGroups: [cluster.open-cluster-management.io], resources: [managedclusters, addonplacementscores], verbs: [list, watch]}
- {apiGroups: [work.open-cluster-management.io], resources: [manifestworks], verbs: [create]}
- apiGroups: [work.open-cluster-management.io]
  resources: [manifestworks]
  resourceNames: [dynamic-scoring-config-manifestwork]
  verbs: [list, watch, patch, delete]
{{- end }}

{{/* The CRDs whose status the hub mirrors, with spaces between them. */}}
{{- define "hub.jobKinds" }}
{{- $kinds := list "jobsets.jobset.x-k8s.io" "rayjobs.ray.io" "rayclusters.ray.io" "trainjobs.trainer.kubeflow.org" }}
{{- concat $kinds (list "pytorchjobs.kubeflow.org" "mpijobs.kubeflow.org") (.Values.jobKinds | default list) | join " " }}
{{- end }}

{{- define "hub.rules.dispatch" -}}
{{ include "hub.rules.fleet" . }}
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [secrets], verbs: [list, watch, patch], namespace: {{ quote .Values.kueueNamespace }}}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, localqueues, resourceflavors, admissionchecks], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads/status, admissionchecks/status], verbs: [patch]}
- {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
- {apiGroups: [kueue.x-k8s.io], resources: [multikueueconfigs], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [kueue.x-k8s.io], resources: [multikueueclusters], verbs: [list, watch, create, patch]}
{{- if .Values.standalone }}
- {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [configmaps, secrets, services], verbs: [list, watch]}
- {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
- {apiGroups: [berth.dev], resources: [jobkinds], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
- {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
- {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [list, watch]}
{{- range include "hub.jobKinds" . | splitList " " }}
{{- $name := splitn "." 2 . }}
- {apiGroups: [{{ quote $name._1 }}], resources: [{{ quote $name._0 }}], verbs: [list, watch, patch]}
- {apiGroups: [{{ quote $name._1 }}], resources: [{{ print $name._0 "/status" | quote }}], verbs: [patch]}
{{- end }}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates, deviceclasses], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloadpriorityclasses, cohorts], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [create, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [list, create, patch, delete], namespace: {{ quote .Values.kueueNamespace }}}
{{- /* To answer researchers. */}}
- {apiGroups: [berth.dev], resources: [jobqueries], verbs: [get, list, delete]}
- {apiGroups: [batch], resources: [jobs], verbs: [get]}
- {apiGroups: [kueue.x-k8s.io], resources: [multikueueclusters], verbs: [get]}
- {apiGroups: [""], resources: [secrets], verbs: [get], namespace: {{ quote .Values.kueueNamespace }}}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues/status, localqueues/status, multikueueclusters/status], verbs: [patch]}
{{- end }}
{{- end }}

{{- define "hub.rules.webhooks" -}}
{{ include "hub.rules.registration" (list "get" "patch") }}
- {apiGroups: [""], resources: [secrets], verbs: [create], namespace: {{ quote .Values.leaseNamespace }}}
- {apiGroups: [""], resources: [secrets], resourceNames: [berth-webhook], verbs: [get, patch], namespace: {{ quote .Values.leaseNamespace }}}
- {apiGroups: [berth.dev], resources: [jobkinds], verbs: [list, watch]}
{{- /* For the dry run that tests the route. */}}
- {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors], verbs: [create]}
{{- end }}

{{/* Takes the verbs for Kueue's CRDs. */}}
{{- define "hub.rules.registration" -}}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  verbs: [list]
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [berth-jobs]
  verbs: [get, create, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: {{ toJson . }}
  resourceNames:
    - admissionchecks.kueue.x-k8s.io
    - clusterqueues.kueue.x-k8s.io
    - cohorts.kueue.x-k8s.io
    - localqueues.kueue.x-k8s.io
    - multikueueclusters.kueue.x-k8s.io
    - multikueueconfigs.kueue.x-k8s.io
    - resourceflavors.kueue.x-k8s.io
    - workloadpriorityclasses.kueue.x-k8s.io
    - workloads.kueue.x-k8s.io
{{- end }}

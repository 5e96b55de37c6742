{{- if .Values.addon.enabled }}
{{- $name := quote .Release.Name }}
{{- $role := print "berth:addon:" .Release.Name }}
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: ClusterManagementAddOn
metadata:
  name: {{ $name }}
  annotations: {addon.open-cluster-management.io/lifecycle: addon-manager}
spec:
  addOnMeta:
    displayName: berth agent
    description: Publishes each cluster's scores as AddOnPlacementScores.
  supportedConfigs:
    - {group: addon.open-cluster-management.io, resource: addontemplates, defaultConfig: {name: {{ $name }}}}
    - {group: addon.open-cluster-management.io, resource: addondeploymentconfigs}
  installStrategy:
    {{- with .Values.addon.placements }}
    type: Placements
    placements: {{ toJson . }}
    {{- else }}
    type: Manual
    {{- end }}
---
apiVersion: addon.open-cluster-management.io/v1alpha1
kind: AddOnTemplate
metadata:
  name: {{ $name }}
spec:
  addonName: {{ $name }}
  registration:
    - type: KubeClient
      kubeClient:
        hubPermissions:
          - {type: CurrentCluster, currentCluster: {clusterRoleName: {{ quote $role }}}}
  agentSpec:
    workload:
      manifests:
        {{- /* It outlasts the add-on, since it holds the users' Secrets. */}}
        - apiVersion: v1
          kind: Namespace
          metadata:
            name: dynamic-scoring
            annotations: {addon.open-cluster-management.io/deletion-orphan: ""}
        {{- range include "common.deployment" (list . "agent.process") | splitList "\n---\n" | compact }}
        - {{ fromYaml . | toYaml | indent 10 | trim }}
        {{- end }}
---
# OCM binds this for each agent, in its own cluster's namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
rules:
  - {apiGroups: [work.open-cluster-management.io], resources: [manifestworks], verbs: [list, watch]}
  - {apiGroups: [cluster.open-cluster-management.io], resources: [addonplacementscores], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [cluster.open-cluster-management.io], resources: [addonplacementscores/status], verbs: [patch]}
---
# OCM's add-on manager may hand that role out, and does not hold it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ print $role ":bind" | quote }}
rules:
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ quote $role }}], verbs: [bind]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ print $role ":bind" | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ print $role ":bind" | quote }}}
subjects:
  - {kind: ServiceAccount, name: addon-manager-controller-sa, namespace: open-cluster-management-hub}
{{- end }}

{{/* All the objects of a process that keeps running. */}}
{{- define "common.deployment" }}
{{- with include "common.process" . | fromJson }}
{{- $flags := list (print "--host=" .common.host) "--port=8080" (print "--log-level=" .common.logLevel) }}
{{- $_ := set . "args" (concat .args $flags (.extraArgs | default list)) }}
{{- $scheme := .page | default "HTTP" }}
{{- include "common.account" . }}
{{- if not .common.priorityClassName }}
{{- $_ = set . "priorityClassName" (print .namespace "." .name) }}
---
# Workloads cannot preempt berth, and berth's pods preempt no workload.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ quote .priorityClassName }}
  labels: {{ toJson .labels }}
value: 1000000000
preemptionPolicy: Never
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .replicas) }}
  replicas: {{ int .replicas }}
  {{- end }}
  {{- if .alone }}
  strategy: {type: Recreate}
  {{- end }}
  selector: {matchLabels: {{ toJson .selector }}}
  template:
    {{- include "common.pod" . | nindent 4 }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if .webhook }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          {{- if .webhook }}
          {{- /* The API server goes on calling a pod until it hears that the pod is stopping. */}}
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          {{- end }}
          readinessProbe:
            httpGet: {path: {{ if .page }}/{{ else }}/readyz{{ end }}, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- /* Patient, because the start-up checks and the first list of a large cluster take time. */}}
          livenessProbe:
            httpGet: {path: {{ if .page }}/{{ else }}/healthz{{ end }}, port: http, scheme: {{ $scheme }}}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 8
---
apiVersion: v1
kind: Service
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  selector: {{ toJson .selector }}
  ports:
    - {name: {{ lower $scheme }}, port: 8080, targetPort: http}
    {{- if .webhook }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}
{{- if gt (int .replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {{ toJson .selector }}}
{{- end }}
{{- if (.common.networkPolicy).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "common.metadata" . | nindent 2 }}
spec:
  podSelector: {matchLabels: {{ toJson .selector }}}
  policyTypes: [Ingress]
  ingress:
    {{- /* No selector can name an API server. */}}
    {{- if .webhook }}
    - ports: [{port: webhook}]
    {{- end }}
    {{- with ternary .common.networkPolicy.dashboardFrom .common.networkPolicy.metricsFrom (not (empty .page)) }}
    - {ports: [{port: http}], from: {{ toJson . }}}
    {{- end }}
{{- end }}
{{- if and .common.serviceMonitor.enabled (not .page) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .namespace }}
  labels: {{ merge (dict) .common.serviceMonitor.labels .labels | toJson }}
spec:
  selector: {matchLabels: {{ toJson .selector }}}
  endpoints:
    - {port: http, path: /metrics, interval: {{ quote .common.serviceMonitor.interval }}}
{{- end }}
{{- end }}
{{- end }}

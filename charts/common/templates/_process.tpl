{{/*
A chart describes each process in a template of its own, as YAML, and gives (list . "THAT.TEMPLATE") to
common.deployment or common.installer.

  component   Its label, and its container's name.
  suffix      Added to the release's name, to name its objects.
  namespace   Default: the release's.
  args        Of `berth`.
  rules       RBAC rules. One with a `namespace` goes into a Role there.
  files       Volume sources by name. Each is mounted at /etc/berth/NAME.
  extraArgs   The user's, which come last.
  env, resources, replicas, annotations

Only for a Deployment:

  alone       Two must never run at once.
  webhook     It also serves webhooks.
  page        The scheme of a web server, which has no health routes or metrics.
*/}}
{{- define "common.process" }}
{{- $ := first . }}
{{- $process := include (last .) $ | fromYaml }}
{{- with $process.Error }}{{ fail . }}{{ end }}
{{- $selector := dict "app.kubernetes.io/name" "berth" "app.kubernetes.io/instance" $.Release.Name "app.kubernetes.io/component" $process.component }}
{{- $_ := set $process "name" (print (include "common.name" $) ($process.suffix | default "")) }}
{{- $_ = set $process "namespace" ($process.namespace | default $.Release.Namespace) }}
{{- $_ = set $process "selector" $selector }}
{{- $_ = set $process "labels" (merge (dict "app.kubernetes.io/version" $.Chart.AppVersion) $selector) }}
{{- $_ = set $process "common" (include "common.values" $ | fromJson) }}
{{- $_ = set $process "version" $.Chart.AppVersion }}
{{- toJson $process }}
{{- end }}

{{- define "common.name" }}{{ .Release.Name }}{{ .Values.nameSuffix | default "" }}{{ end }}

{{/* Those under `common`, with those under `global.berth`, which reach every chart of a release. */}}
{{- define "common.values" }}
{{- mergeOverwrite (deepCopy .Values.common) (dig "berth" dict (.Values.global | default dict)) | toJson }}
{{- end }}

{{- define "common.metadata" -}}
name: {{ quote .name }}
namespace: {{ quote .namespace }}
labels: {{ toJson .labels }}
{{- with .hook }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* A pod's template. It ends inside the container, so that the caller can add to that. */}}
{{- define "common.pod" -}}
{{- $image := .common.image -}}
metadata:
  labels: {{ merge (dict) .labels .common.podLabels | toJson }}
  annotations: {{ merge (dict) (.annotations | default dict) .common.podAnnotations | toJson }}
spec:
  serviceAccountName: {{ quote .name }}
  restartPolicy: {{ if .hook }}Never{{ else }}Always{{ end }}
  {{- /* Or a Service called mq would set MQ_PORT. */}}
  enableServiceLinks: false
  {{- /* The user is the image's, or the one that OpenShift assigns. */}}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  {{- range $field, $value := pick .common "nodeSelector" "tolerations" "affinity" }}
  {{- with $value }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with .common.priorityClassName | default .priorityClassName }}
  priorityClassName: {{ quote . }}
  {{- end }}
  {{- with $image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector: {matchLabels: {{ toJson .selector }}}
  volumes:
    {{- /* Python's ssl module takes a key only from a file. This keeps it off the node's disk. */}}
    - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
    {{- range $name, $source := .files }}
    - {{ merge (dict "name" $name) $source | toJson }}
    {{- end }}
  containers:
    - name: {{ .component }}
      {{- if $image.digest }}
      image: {{ print $image.repository "@" $image.digest | quote }}
      {{- else }}
      image: {{ print $image.repository ":" ($image.tag | default .version) | quote }}
      {{- end }}
      imagePullPolicy: {{ quote $image.pullPolicy }}
      args:
        {{- range .args }}
        - {{ toJson . }}
        {{- end }}
      {{- with concat (.env | default list) .common.env }}
      env: {{ toJson . }}
      {{- end }}
      resources: {{ toJson .resources }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        {{- /* A kubelet takes only the user from the image, and would give it the group 0. */}}
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- range $name, $_ := .files }}
        - {name: {{ $name }}, mountPath: /etc/berth/{{ $name }}, readOnly: true}
        {{- end }}
{{- end }}

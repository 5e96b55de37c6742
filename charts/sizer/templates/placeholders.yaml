# The sizer may make pods only here, where there is no Secret or account to reach.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ print (.Values.namespace | default .Release.Namespace) "-placeholders" | quote }}
  labels: {pod-security.kubernetes.io/enforce: restricted}

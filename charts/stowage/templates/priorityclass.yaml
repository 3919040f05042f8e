{{- if (include "stowage.dependencies" . | fromJson).needsPriorityClass -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "stowage.name" . }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
value: 1000000000
description: Stowage's own pods, which other pods need in order to be placed.
{{- end }}

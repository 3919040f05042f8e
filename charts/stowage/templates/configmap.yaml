{{- /* Only while replicas of an earlier chart, which mount it, exist. Its data is never changed. */ -}}
{{- with (include "stowage.dependencies" . | fromJson).configMapData -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "stowage.name" $ }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "stowage.labels" $ | nindent 4 }}
data: {{- toYaml . | nindent 2 }}
{{- end }}

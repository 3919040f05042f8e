{{- $leaseNames := (include "stowage.dependencies" . | fromJson).schedulerNames -}}
{{- range $leaseNames -}}
# kube-scheduler would make the lease itself, but then an uninstall would leave it behind.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ quote . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "stowage.labels" $ | nindent 4 }}
---
{{ end -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "stowage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: {{ toJson $leaseNames }}
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "stowage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "stowage.name" . }}}
subjects: {{- include "stowage.subjects" . | nindent 2 }}

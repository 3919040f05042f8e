apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "stowage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "stowage.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # An old replica goes only once a new one has synced.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "stowage.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "stowage.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      # The configuration files are here, so that an upgrade can't change those of the old replicas.
      annotations: {{- include "stowage.podAnnotations" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "stowage.name" . }}
      priorityClassName: {{ .Values.priorityClassName | default (include "stowage.name" .) }}
      {{- include "stowage.placement" . | nindent 6 }}
      # Different nodes, yet unlike anti-affinity it lets a one-node cluster install and upgrade.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "stowage.selector" . | nindent 14 }}
      {{- if eq .Values.mode "schedule" }}
      # A sidecar, so that the scheduler can't win the lease before the extender has synced.
      initContainers:
        - restartPolicy: Always
          {{- include "stowage.extenderContainer" . | nindent 10 }}
      containers:
      {{- else }}
      # Side by side: the way back must not depend on the extender.
      containers:
        - {{ include "stowage.extenderContainer" . | indent 10 | trim }}
      {{- end }}
        - {{ include "stowage.schedulerContainer" . | indent 10 | trim }}
      volumes:
        {{- include "stowage.configVolumes" . | nindent 8 }}
        {{- with .Values.secretName }}
        - name: secret
          secret: {secretName: {{ quote . }}}
        {{- end }}

{{- define "stowage.extenderContainer" -}}
name: extender
image: {{ include "stowage.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
args:
  - serve
  - --config=/etc/stowage/settings.yaml
  - --metrics-host=$(POD_IP)
  - --lease={{ .Release.Namespace }}/{{ .Values.schedulerName }}
  {{- if eq .Values.mode "observe" }}
  - --observe
  {{- end }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
  {{- with .Values.extender.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
ports:
  - {name: metrics, containerPort: 9888}
# Ten minutes for the first sync, which lists every pod of the cluster.
startupProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /livez, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 3
resources: {{- toYaml .Values.extender.resources | nindent 2 }}
securityContext: {{- include "stowage.containerSecurity" . | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/stowage, readOnly: true}
  {{- if .Values.slurmTopology }}
  - {name: slurm, mountPath: /etc/slurm, readOnly: true}
  {{- end }}
  {{- if .Values.secretName }}
  - {name: secret, mountPath: /etc/stowage-secret, readOnly: true}
  {{- end }}
{{- end -}}

{{- define "stowage.schedulerContainer" -}}
{{- $tag := include "stowage.schedulerTag" . -}}
name: kube-scheduler
image: {{ printf "%s:%s" .Values.scheduler.image.repository $tag | quote }}
command: [kube-scheduler]
args:
  - --config=/etc/stowage/scheduler-config.yaml
  # Its own HTTPS port then takes tokens only, and the chart needs no role in kube-system.
  - --authentication-skip-lookup=true
  {{- if and (eq .Values.mode "schedule") (regexMatch "^v1[.]3[3-7][.]" $tag) }}
  # Nothing else wakes a pod whose preemption was vetoed. The flag is deprecated, and later versions may lack it.
  - --pod-max-in-unschedulable-pods-duration=60s
  {{- end }}
  {{- $gates := list }}
  {{- range $gate, $isEnabled := .Values.scheduler.featureGates }}
  {{- if not (kindIs "invalid" $isEnabled) }}
  {{- $gates = append $gates (printf "%s=%v" $gate $isEnabled) }}
  {{- end }}
  {{- end }}
  {{- with $gates }}
  - --feature-gates={{ join "," . }}
  {{- end }}
  {{- range .Values.scheduler.extraArgs }}
  {{- /* With these, the replicas would be ready, but would not elect one leader or would not call the extender. */}}
  {{- if regexMatch "^--(config|leader[-_]elect|leader[-_]elect[-_]resource[-_]name(space)?)(=|$)" . }}
  {{- fail (printf "scheduler.extraArgs: %s overrides the chart's scheduler configuration or lease; remove it" .) }}
  {{- end }}
  - {{ toJson . }}
  {{- end }}
ports:
  - {name: https, containerPort: 10259}
readinessProbe:
  httpGet: {path: /readyz, port: https, scheme: HTTPS}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  {{- if eq .Values.mode "schedule" }}
  # The extender's port: a scheduler whose extender is down would keep the lease, and place nothing.
  httpGet: {path: /readyz, port: 9888}
  periodSeconds: 4
  timeoutSeconds: 4
  failureThreshold: 3
  terminationGracePeriodSeconds: 5
  {{- else }}
  httpGet: {path: /livez, port: https, scheme: HTTPS}
  timeoutSeconds: 5
  failureThreshold: 6
  {{- end }}
resources: {{- toYaml .Values.scheduler.resources | nindent 2 }}
securityContext: {{- include "stowage.containerSecurity" . | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/stowage, readOnly: true}
{{- end -}}

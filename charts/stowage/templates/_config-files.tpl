{{/*
The configuration files are annotations of the pod template, which downward API volumes project. So each
ReplicaSet keeps the files that it was created with. An upgrade would modify or delete a ConfigMap while the
old replicas still need it.
*/}}

{{- define "stowage.settingsFile" -}}
{{- include "stowage.validateSettings" . -}}
{{- $settings := .Values.settings | default dict | deepCopy -}}
{{- $_ := set $settings "schedulerNames" (list .Values.schedulerName) -}}
{{- if .Values.slurmTopology -}}
  {{- $topology := set ($settings.topology | default dict) "slurmFile" (print "/etc/slurm/" (include "stowage.slurmFileName" .)) -}}
  {{- $_ := set $settings "topology" $topology -}}
{{- end -}}
{{- toYaml $settings -}}
{{- end -}}

{{/* The extender selects the format by suffix. topology.yaml is a list, and no line of topology.conf starts like one. */}}
{{- define "stowage.slurmFileName" -}}
{{- regexMatch `^\x{FEFF}?(\s|#.*\n)*[-\[%]` .Values.slurmTopology | ternary "topology.yaml" "topology.conf" -}}
{{- end -}}

{{/* Renders a JSON object: the text of each Slurm file, by its path relative to /etc/slurm. */}}
{{- define "stowage.slurmFiles" -}}
{{- $files := dict -}}
{{- range $path, $text := .Values.slurmIncludes -}}
  {{- if kindIs "map" $text -}}
    {{- fail (printf `slurmIncludes.%s: expected the text of a file, got a mapping; escape the dots in its name: --set-file 'slurmIncludes.racks\.conf=racks.conf'` $path) -}}
  {{- else if kindIs "string" $text -}}
    {{- $_ := set $files $path $text -}}
  {{- end -}}
{{- end -}}
{{- if .Values.slurmTopology -}}
  {{- $name := include "stowage.slurmFileName" . -}}
  {{- if hasKey $files $name -}}
    {{- fail (printf "slurmIncludes: %s is the name of the slurmTopology file; rename the included file" $name) -}}
  {{- end -}}
  {{- $_ := set $files $name .Values.slurmTopology -}}
{{- else if $files -}}
  {{- fail "slurmIncludes is set without slurmTopology; add --set-file slurmTopology=FILE" -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}

{{/* A path is not always a valid annotation key. */}}
{{- define "stowage.slurmAnnotationKey" -}}
config.stowage.scheduler/slurm-{{ sha256sum . | trunc 12 }}
{{- end -}}

{{- define "stowage.podAnnotations" -}}
{{- $annotations := dict
  "kubectl.kubernetes.io/default-container" "extender"
  "config.stowage.scheduler/settings.yaml" (include "stowage.settingsFile" . | printf "%s\n")
  "config.stowage.scheduler/scheduler-config.yaml" (include "stowage.schedulerConfig" . | printf "%s\n")
-}}
{{- range $path, $text := include "stowage.slurmFiles" . | fromJson -}}
  {{- $_ := set $annotations (include "stowage.slurmAnnotationKey" $path) $text -}}
{{- end -}}
{{- $annotations = mergeOverwrite $annotations (.Values.podAnnotations | default dict) -}}
{{- $byteCount := 0 -}}
{{- range $key, $value := $annotations -}}
  {{- $byteCount = add $byteCount (len $key) (len $value) -}}
{{- end -}}
{{- /* The API server allows 256 KiB. The rest is for the annotations that webhooks and network plugins add. */ -}}
{{- if gt $byteCount 245760 -}}
  {{- fail (printf "settings, slurmTopology, slurmIncludes and podAnnotations need %d bytes of pod annotations, and the limit is 245760 (240 KiB); use host ranges, or put the Slurm files in a Secret and set secretName and settings.topology.slurmFile=/etc/stowage-secret/topology.conf" $byteCount) -}}
{{- end -}}
{{- toYaml $annotations -}}
{{- end -}}

{{- define "stowage.configVolumes" -}}
- name: config
  downwardAPI:
    items:
      {{- range list "settings.yaml" "scheduler-config.yaml" }}
      - path: {{ . }}
        fieldRef: {fieldPath: "metadata.annotations['config.stowage.scheduler/{{ . }}']"}
      {{- end }}
{{- with include "stowage.slurmFiles" . | fromJson }}
- name: slurm
  downwardAPI:
    items:
      {{- range $path, $_ := . }}
      - path: {{ quote $path }}
        fieldRef: {fieldPath: "metadata.annotations['{{ include "stowage.slurmAnnotationKey" $path }}']"}
      {{- end }}
{{- end }}
{{- end -}}

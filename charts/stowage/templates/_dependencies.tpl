{{/*
Renders a JSON object: what the pods need outside their template. Helm deletes whatever it no longer renders
before the new replicas are ready, so the needs of every ReplicaSet that still has pods are included. Without
a cluster (`helm template`, Argo CD), `lookup` finds nothing and only the current values count.

  schedulerNames        the leases
  loadSources           the values of load.source, which determine the permissions
  needsPriorityClass    whether a pod uses the chart's PriorityClass
  configMapData         the data of the ConfigMap that earlier charts mounted, or {} if no pod mounts it
*/}}
{{- define "stowage.dependencies" -}}
{{- $name := include "stowage.name" . -}}
{{- $allSettings := list (set (.Values.settings | default dict | deepCopy) "schedulerNames" (list .Values.schedulerName)) -}}
{{- $needsPriorityClass := not .Values.priorityClassName -}}
{{- $configMapData := dict -}}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items -}}
  {{- $owner := .metadata.ownerReferences | default (list dict) | first -}}
  {{- $isOwned := eq (print $owner.kind "/" $owner.name) (print "Deployment/" $name) -}}
  {{- if and $isOwned (or .spec.replicas (dig "status" "replicas" 0 .)) -}}
    {{- $settingsFile := dig "metadata" "annotations" "config.stowage.scheduler/settings.yaml" "" .spec.template -}}
    {{- if not $settingsFile -}}
      {{- $configMapData = (lookup "v1" "ConfigMap" $.Release.Namespace $name).data | default dict -}}
      {{- $settingsFile = get $configMapData "settings.yaml" -}}
    {{- end -}}
    {{- $allSettings = append $allSettings (fromYaml $settingsFile) -}}
    {{- if eq (toString .spec.template.spec.priorityClassName) $name -}}
      {{- $needsPriorityClass = or $needsPriorityClass (ne (toString $.Values.priorityClassName) $name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $schedulerNames := list -}}
{{- $loadSources := list -}}
{{- range $allSettings -}}
  {{- $schedulerNames = concat $schedulerNames (.schedulerNames | default list) | uniq -}}
  {{- $loadSources = append $loadSources ((.load | default dict).source | default "metrics-server") -}}
{{- end -}}
{{- dict "schedulerNames" $schedulerNames "loadSources" $loadSources "needsPriorityClass" $needsPriorityClass "configMapData" $configMapData | toJson -}}
{{- end -}}

{{/*
The rules for `settings` that values.schema.json can't express. They mirror extender/model/settings.py, and
assume that the schema has checked types and syntax. Each template renders nothing, or fails.
*/}}
{{- define "stowage.validateSettings" -}}
{{- $settings := .Values.settings | default dict -}}
{{- $ranges := .Files.Get "files/settings-ranges.json" | fromJson -}}
{{- $load := $settings.load | default dict -}}
{{- $topology := $settings.topology | default dict -}}
{{- include "stowage.validateRanges" (list "settings" $settings $ranges) -}}
{{- include "stowage.validateMaxAge" (list $load $ranges.children.load.children) -}}
{{- include "stowage.validatePrometheus" ($load.prometheus | default dict) -}}
{{- include "stowage.validateLevels" $topology -}}
{{- include "stowage.validateLinks" $topology -}}
{{- include "stowage.validateSlurmFile" (list $topology .Values) -}}
{{- end -}}

{{/* Takes (key path, value, subtree of files/settings-ranges.json). */}}
{{- define "stowage.validateRanges" -}}
{{- $path := index . 0 -}}
{{- $value := index . 1 -}}
{{- $range := index . 2 -}}
{{- if kindIs "invalid" $value -}}
{{- else if $range.children -}}
  {{- range $key, $child := $value -}}
    {{- with get $range.children (toString $key) | default (get $range.children "*") -}}
      {{- include "stowage.validateRanges" (list (printf "%s.%v" $path $key) $child .) -}}
    {{- end -}}
  {{- end -}}
{{- else -}}
  {{- $number := kindIs "string" $value | ternary (toString $value | trim | replace "_" "") $value | float64 -}}
  {{- $unit := "" -}}
  {{- if eq $range.type "duration" -}}
    {{- $number = include "stowage.parseDuration" $value | float64 -}}
    {{- $unit = "s" -}}
  {{- end -}}
  {{- if and (hasKey $range "exclusiveMinimum") (le $number $range.exclusiveMinimum) -}}
    {{- fail (printf "%s: expected more than %v%s, got %v" $path $range.exclusiveMinimum $unit $value) -}}
  {{- else if and (hasKey $range "minimum") (lt $number $range.minimum) -}}
    {{- fail (printf "%s: expected at least %v%s, got %v" $path $range.minimum $unit $value) -}}
  {{- else if and (hasKey $range "maximum") (gt $number $range.maximum) -}}
    {{- fail (printf "%s: expected at most %v%s, got %v" $path $range.maximum $unit $value) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Renders a string or an integer as the settings file spells it, and nothing for null. */}}
{{- define "stowage.toText" -}}
{{- if not (kindIs "invalid" .) -}}
  {{- kindIs "string" . | ternary . (toJson .) -}}
{{- end -}}
{{- end -}}

{{/* Renders a duration, such as 1h30m, in seconds. */}}
{{- define "stowage.parseDuration" -}}
{{- $secondsByUnit := dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 -}}
{{- $seconds := 0.0 -}}
{{- range regexFindAll "[0-9.]+[a-z]+" (toString .) -1 -}}
  {{- $seconds = mulf (regexFind "[0-9.]+" .) (get $secondsByUnit (regexFind "[a-z]+" .)) | addf $seconds -}}
{{- end -}}
{{- $seconds -}}
{{- end -}}

{{/* Takes (settings.load, the ranges of its keys). */}}
{{- define "stowage.validateMaxAge" -}}
{{- $load := index . 0 -}}
{{- $ranges := index . 1 -}}
{{- $maxAge := $load.maxAge | default (printf "%vs" $ranges.maxAge.default) -}}
{{- $interval := $load.interval | default (printf "%vs" $ranges.interval.default) -}}
{{- if lt (include "stowage.parseDuration" $maxAge | float64) (include "stowage.parseDuration" $interval | float64) -}}
  {{- fail (printf "settings.load: maxAge (%s) is shorter than interval (%s), so samples would expire between polls; increase maxAge" $maxAge $interval) -}}
{{- end -}}
{{- end -}}

{{/* The URL and the header values can be secrets, so no message contains them. */}}
{{- define "stowage.validatePrometheus" -}}
{{- if .url -}}
  {{- $authority := regexFind "^https?://[^/?#]*" .url | splitList "://" | last -}}
  {{- $pattern := `^([^\[\]\\]*@)?(\[[^\[\]\\@]*:[^\[\]\\@]*\]|[^\[\]\\@:]+)(:(\+?[0-9]+)?)?$` -}}
  {{- $port := regexFind ":[+]?[0-9]+$" $authority | trimPrefix ":" | float64 -}}
  {{- if or (not (regexMatch $pattern $authority)) (gt $port 65535.0) -}}
    {{- fail "settings.load.prometheus.url has an invalid host or port; expected a value such as http://prometheus:9090" -}}
  {{- end -}}
  {{- if and .tokenFile (not (has (regexFind "^.*@" $authority) (list "" "@" ":@"))) -}}
    {{- fail "settings.load.prometheus: url contains credentials and tokenFile is set; keep only one of them" -}}
  {{- end -}}
{{- end -}}
{{- $seenNames := list -}}
{{- range $name, $_ := .headers -}}
  {{- if has (lower $name) $seenNames -}}
    {{- fail (printf "settings.load.prometheus.headers: duplicate header %q; names are case-insensitive" $name) -}}
  {{- end -}}
  {{- $seenNames = append $seenNames (lower $name) -}}
{{- end -}}
{{- end -}}

{{- define "stowage.validateLevels" -}}
{{- if kindIs "slice" .levels -}}
  {{- $seenNames := list "cluster" "host" -}}
  {{- range .levels -}}
    {{- $name := include "stowage.toText" .name | default (include "stowage.toText" .label | splitList "/" | last) | lower -}}
    {{- if has $name $seenNames -}}
      {{- fail (printf "settings.topology.levels: duplicate level name %s; rename the level (host and cluster are built in)" $name) -}}
    {{- end -}}
    {{- $seenNames = append $seenNames $name -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "stowage.validateLinks" -}}
{{- $pairCount := 0 -}}
{{- range $index, $link := .links -}}
  {{- $path := printf "settings.topology.links.%d" $index -}}
  {{- $sourceCount := include "stowage.countLocationNames" (list (print $path ".from") $link.from) -}}
  {{- $targetCount := include "stowage.countLocationNames" (list (print $path ".to") $link.to) -}}
  {{- $pairCount = mul $sourceCount $targetCount | add $pairCount -}}
  {{- if gt $pairCount 10000 -}}
    {{- fail "settings.topology.links: the ranges expand to more than 10000 pairs; link domains instead, such as rack=r1" -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* Takes (key path, location). Validates it as extender/model/locations.py does, and renders its name count. */}}
{{- define "stowage.countLocationNames" -}}
{{- $location := include "stowage.toText" (index . 1) | trim -}}
{{- $prefix := printf "%s: %q" (index . 0) $location -}}
{{- $pattern := `^(?:[\w./-]+\s*=)?([^*=]+)(?:\*\s*([0-9]{1,9}))?$` -}}
{{- $brackets := `\[[^\[\]]*\]` -}}
{{- $name := regexReplaceAll $pattern $location "${1}" | trim -}}
{{- $sampleName := regexReplaceAll $brackets $name "0" -}}
{{- if not (and (regexMatch $pattern $location) (regexMatch `^[\w.:-]+$` $sampleName) (le (len $sampleName) 253)) -}}
  {{- fail (print $prefix " is not a location; expected a value such as db-1, gpu[01-04] or rack=r7") -}}
{{- end -}}
{{- with regexReplaceAll $pattern $location "${2}" -}}
  {{- if or (lt (atoi .) 1) (gt (atoi .) 10000) -}}
    {{- fail (print $prefix " has an invalid count; expected 1 to 10000") -}}
  {{- end -}}
{{- end -}}
{{- $nameCount := 1 -}}
{{- range regexFindAll $brackets $name -1 -}}
  {{- $choiceCount := 0 -}}
  {{- range trimAll "[]" . | splitList "," -}}
    {{- $first := trim . | splitList "-" | first -}}
    {{- $last := trim . | splitList "-" | last -}}
    {{- if or (not (regexMatch "^[0-9]{1,9}(-[0-9]{1,9})?$" (trim .))) (gt (atoi $first) (atoi $last)) -}}
      {{- fail (print $prefix " has an invalid range; expected a range such as [1-4], [01-12] or [1,3,5-8]") -}}
    {{- end -}}
    {{- $choiceCount = sub (atoi $last) (atoi $first) | add $choiceCount 1 -}}
  {{- end -}}
  {{- $nameCount = mul $nameCount $choiceCount -}}
  {{- if gt $nameCount 10000 -}}
    {{- fail (print $prefix " expands to more than 10000 hosts; use a smaller range") -}}
  {{- end -}}
{{- end -}}
{{- $nameCount -}}
{{- end -}}

{{/* Takes (settings.topology, .Values). A path outside the chart's volumes may be in the user's image. */}}
{{- define "stowage.validateSlurmFile" -}}
{{- $path := (index . 0).slurmFile -}}
{{- $values := index . 1 -}}
{{- if and (not (kindIs "invalid" $path)) (not $values.slurmTopology) -}}
  {{- $path = include "stowage.toText" $path -}}
  {{- $absolutePath := isAbs $path | ternary $path (print "/etc/stowage/" $path) | clean | printf "%s/" -}}
  {{- if or (hasPrefix "/etc/stowage/" $absolutePath) (and (hasPrefix "/etc/stowage-secret/" $absolutePath) (not $values.secretName)) -}}
    {{- fail (printf "settings.topology.slurmFile: the pod has no file %q; supply it with --set-file slurmTopology=FILE" $path) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

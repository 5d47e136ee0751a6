{{/* The daemon's config file. */}}
{{- define "tgsync.config" -}}
{{- $given := deepCopy (.Values.config | default dict) -}}
{{- include "tgsync.checkKeys" (list "config" $given (.Files.Get "files/defaults.yaml" | fromYaml)) -}}
{{- range $key := list "clusterName" "mode" -}}
{{- if hasKey $given $key }}{{ fail (printf "set %s, not config.%s" $key $key) }}{{ end -}}
{{- end -}}
{{- if hasKey ($given.webhook | default dict) "enabled" }}{{ fail "set webhook.enabled, not config.webhook.enabled" }}{{ end -}}
{{- $cluster := required "clusterName is required: add --set clusterName=NAME" .Values.clusterName -}}
{{- $config := dict "clusterName" $cluster "mode" .Values.mode -}}
{{- if ne .Values.mode "observe" }}{{ $_ := set $config "leader" (dict "leaseName" (include "tgsync.name" .)) }}{{ end -}}
{{- if include "tgsync.webhook" . }}{{ $_ := set $config "webhook" (dict "enabled" true "replicas" (include "tgsync.replicas" . | int | max 1)) }}{{ end -}}
{{- mergeOverwrite $config $given | toYaml -}}
{{- end -}}

{{/* The same with the defaults filled in, for the templates that must agree with it. */}}
{{- define "tgsync.settings" -}}
{{- mergeOverwrite (.Files.Get "files/defaults.yaml" | fromYaml) (include "tgsync.config" . | fromYaml) | toYaml -}}
{{- end -}}

{{/* Refuses keys that the daemon would, before any pod is replaced, and drops those set to null. */}}
{{- define "tgsync.checkKeys" -}}
{{- $path := index . 0 }}{{ $given := index . 1 }}{{ $known := index . 2 -}}
{{- range $key, $value := $given -}}
{{- $default := get $known $key -}}
{{- if not (hasKey $known $key) -}}
{{- fail (printf "%s.%s is not a key of the config: use one of %s" $path $key (keys $known | sortAlpha | join ", ")) -}}
{{- else if kindIs "invalid" $value -}}
{{- $_ := unset $given $key -}}
{{- else if and (or (kindIs "map" $default) (kindIs "slice" $default)) (ne (kindOf $default) (kindOf $value)) -}}
{{- fail (printf "%s.%s must be a %s" $path $key (kindIs "map" $default | ternary "map" "list")) -}}
{{- else if and (kindIs "map" $default) $default -}}
{{- include "tgsync.checkKeys" (list (printf "%s.%s" $path $key) $value $default) -}}
{{- end -}}
{{- end -}}
{{- end -}}

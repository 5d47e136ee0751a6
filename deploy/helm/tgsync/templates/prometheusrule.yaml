{{- $values := .Values.prometheusRule }}
{{- $replicas := include "tgsync.replicas" . | int }}
{{- if and $values.enabled $replicas }}
{{- if not (or .Values.serviceMonitor.enabled $values.matchers) }}
{{- fail "the alerts must know this install's series: set serviceMonitor.enabled or prometheusRule.matchers" }}
{{- end }}
{{- $matchers := $values.matchers | default (printf "namespace=%q, job=%q" .Release.Namespace (include "tgsync.name" .)) }}
{{- $without := eq $replicas 1 | ternary (list "TgsyncNoWarmStandby") (list) | concat $values.without }}
{{- $group := (.Files.Get "files/alerts.yaml" | fromYaml).groups | first }}
{{- $names := list }}
{{- range $group.rules }}{{ $names = append $names .alert }}{{ end }}
{{- range $without }}
{{- if not (has . $names) }}{{ fail (printf "prometheusRule.without: %s is not one of %s" . (join ", " $names)) }}{{ end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
    {{- with $values.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- range $group.rules }}
        {{- if not (has .alert $without) }}
        {{- /* Every alert joins with tgsync_build_info, so this limits it to the release. */}}
        {{- $_ := set . "expr" (replace "tgsync_build_info" (printf "tgsync_build_info{%s}" $matchers) .expr) }}
        {{- $_ = mergeOverwrite .labels $values.alertLabels }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $settings := include "tgsync.settings" . | fromYaml }}
{{- include "tgsync.grant" (dict "root" . "suffix" "" "rules" (include "tgsync.clusterRules" .)) }}

{{- range $settings.scope.namespaces | uniq }}
{{- include "tgsync.grant" (dict "root" $ "suffix" "" "namespace" . "rules" (include "tgsync.bindingRules" $)) }}
{{- end }}

{{- if ne .Values.mode "observe" }}
{{- $namespace := $settings.leader.namespace | default .Release.Namespace }}
{{- $rules := include "tgsync.leaseRules" $settings.leader.leaseName }}
{{- include "tgsync.grant" (dict "root" . "suffix" "-lease" "namespace" $namespace "rules" $rules) }}

{{- with $settings.lbc.leaseNamespace }}
{{- $rules = include "tgsync.lbcLeaseRules" $settings.lbc.leaseName }}
{{- include "tgsync.grant" (dict "root" $ "suffix" "-lbc-lease" "namespace" . "rules" $rules) }}
{{- end }}
{{- end }}
{{- end }}

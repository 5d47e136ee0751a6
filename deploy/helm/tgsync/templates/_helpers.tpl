{{- define "tgsync.name" -}}
{{- $name := contains "tgsync" .Release.Name | ternary .Release.Name (printf "%s-tgsync" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | replace "." "-" -}}
{{- end -}}

{{- define "tgsync.selector" -}}
app.kubernetes.io/name: tgsync
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tgsync.labels" -}}
{{ include "tgsync.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The metadata of an object in the release's namespace. It ends inside `labels`. */}}
{{- define "tgsync.metadata" -}}
name: {{ include "tgsync.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "tgsync.labels" . | nindent 2 }}
{{- end -}}

{{- define "tgsync.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "tgsync.name" .) -}}
{{- end -}}

{{- define "tgsync.replicas" -}}
{{- kindIs "invalid" .Values.replicas | ternary (eq .Values.mode "observe" | ternary 1 2) .Values.replicas | int -}}
{{- end -}}

{{/* Not empty if the webhooks are served. */}}
{{- define "tgsync.webhook" -}}
{{- $writes := ne .Values.mode "observe" -}}
{{- if and .Values.webhook.enabled (not $writes) -}}
{{- fail "mode observe changes nothing, so it serves no webhook: unset webhook.enabled" -}}
{{- end -}}
{{- if kindIs "invalid" .Values.webhook.enabled | ternary $writes .Values.webhook.enabled }}true{{ end -}}
{{- end -}}

{{/* The two sources have a Secret each, so that a change of source never leaves it with two owners. */}}
{{- define "tgsync.tlsSecret" -}}
{{- include "tgsync.name" . }}-{{ .Values.webhook.certManager.enabled | ternary "issued" "generated" }}-tls
{{- end -}}

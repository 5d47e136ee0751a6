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

{{/* The Secret with the webhook's certificate. Empty if the replicas issue their own. */}}
{{- define "tgsync.tlsSecret" -}}
{{- $webhook := .Values.webhook -}}
{{- if and $webhook.existingSecret $webhook.certManager.enabled -}}
{{- fail "the certificate has one source: unset webhook.existingSecret or webhook.certManager.enabled" -}}
{{- else if $webhook.existingSecret -}}
{{- $_ := required "webhook.existingSecret needs its authority: add --set-file webhook.caBundle=ca.crt" $webhook.caBundle -}}
{{- $webhook.existingSecret -}}
{{- else if $webhook.caBundle -}}
{{- fail "webhook.caBundle goes with webhook.existingSecret: set both, or neither" -}}
{{- else if $webhook.certManager.enabled -}}
{{- include "tgsync.name" . }}-issued-tls
{{- end -}}
{{- end -}}

{{/* Not empty if the replicas serve the webhooks with certificates of their own. */}}
{{- define "tgsync.selfSigned" -}}
{{- if and (include "tgsync.webhook" .) (not (include "tgsync.tlsSecret" .)) }}true{{ end -}}
{{- end -}}

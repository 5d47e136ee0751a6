{{- if include "tgsync.webhook" . }}
{{- $name := include "tgsync.name" . }}
{{- $namespaces := (include "tgsync.settings" . | fromYaml).scope.namespaces }}
{{- $tls := dict }}
{{- if not .Values.webhook.certManager.enabled }}
{{- $tls = (lookup "v1" "Secret" .Release.Namespace (include "tgsync.tlsSecret" .)).data }}
{{- if not $tls }}
{{- $ca := genCA (print $name "-ca") 3650 }}
{{- $cert := genSignedCert $name nil (list (printf "%s.%s.svc" $name .Release.Namespace)) 3650 $ca }}
{{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "tgsync.tlsSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tgsync.labels" . | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- toYaml $tls | nindent 2 }}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "tgsync.labels" . | nindent 4 }}
  {{- if not $tls }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- range (.Files.Get "files/webhook.yaml" | fromYaml).webhooks }}
  {{- $_ := mergeOverwrite .clientConfig.service (dict "namespace" $.Release.Namespace "name" $name) }}
  {{- if $tls }}
  {{- $_ = set .clientConfig "caBundle" (get $tls "ca.crt") }}
  {{- end }}
  {{- if $namespaces }}
  {{- $inScope := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" $namespaces }}
  {{- $_ = set .namespaceSelector "matchExpressions" (list $inScope) }}
  {{- end }}
  {{- list . | toYaml | nindent 2 }}
  {{- end }}
{{- end }}

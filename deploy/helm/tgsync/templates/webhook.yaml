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
{{- end }}
{{- range (.Files.Get "files/webhook.yaml" | splitList "\n---\n") }}
{{- $configuration := fromYaml . }}
{{- $webhooks := list }}
{{- range $configuration.webhooks }}
{{- /* In mode assist, LBC injects the gates and the server ids. An older cluster would refuse a pod with a sleep. */}}
{{- $suitsMode := or (eq $.Values.mode "own") (hasKey .namespaceSelector.matchLabels "tgsync.dev/safe-drain") }}
{{- $suitsCluster := or (ne .name "sleeps.tgsync.dev") (semverCompare ">=1.30.0-0" $.Capabilities.KubeVersion.Version) }}
{{- $_ := mergeOverwrite .clientConfig.service (dict "namespace" $.Release.Namespace "name" $name) }}
{{- if $tls }}
{{- $_ = set .clientConfig "caBundle" (get $tls "ca.crt") }}
{{- end }}
{{- if $namespaces }}
{{- $inScope := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" $namespaces }}
{{- $_ = set .namespaceSelector "matchExpressions" (list $inScope) }}
{{- end }}
{{- if and $suitsMode $suitsCluster }}
{{- $webhooks = append $webhooks . }}
{{- end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $configuration.kind }}
metadata:
  name: {{ $name }}
  labels:
    {{- include "tgsync.labels" $ | nindent 4 }}
  {{- if not $tls }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- toYaml $webhooks | nindent 2 }}
{{- end }}
{{- end }}

{{- if include "tgsync.webhook" . }}
{{- $name := include "tgsync.name" . }}
{{- $namespaces := (include "tgsync.settings" . | fromYaml).scope.namespaces }}
{{- $caBundle := .Values.webhook.caBundle | default "" | b64enc }}
{{- if include "tgsync.selfSigned" . }}
{{- /* An upgrade from a chart that generated a certificate: its replicas stay trusted until they are replaced. */}}
{{- $generated := lookup "v1" "Secret" .Release.Namespace (print $name "-generated-tls") }}
{{- $caBundle = dig "data" "ca.crt" "" $generated }}
{{- end }}
{{- range (.Files.Get "files/webhook.yaml" | splitList "\n---\n") }}
{{- $configuration := fromYaml . }}
{{- $webhooks := list }}
{{- range $configuration.webhooks }}
{{- /* In mode assist, LBC injects the gates and the server ids. An older cluster would refuse a pod with a sleep. */}}
{{- $suitsMode := or (eq $.Values.mode "own") (hasKey .namespaceSelector.matchLabels "tgsync.dev/safe-drain") }}
{{- $suitsCluster := or (ne .name "sleeps.tgsync.dev") (semverCompare ">=1.30.0-0" $.Capabilities.KubeVersion.Version) }}
{{- $_ := mergeOverwrite .clientConfig.service (dict "namespace" $.Release.Namespace "name" $name) }}
{{- if $caBundle }}
{{- $_ = set .clientConfig "caBundle" $caBundle }}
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
  {{- if $.Values.webhook.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  {{- toYaml $webhooks | nindent 2 }}
{{- end }}
{{- end }}

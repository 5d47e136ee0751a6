{{/* What a mode needs wherever it serves bindings. */}}
{{- define "tgsync.bindingRules" -}}
{{- $own := eq .Values.mode "own" -}}
{{- $read := eq .Values.mode "observe" | ternary "list, watch" "get, list, watch" -}}
- apiGroups: [elbv2.k8s.aws]
  resources: [targetgroupbindings]
  verbs: [{{ $read }}{{ if $own }}, patch{{ end }}]
- apiGroups: [""]
  resources: [services, pods]
  verbs: [{{ $read }}]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- if ne .Values.mode "observe" }}
- apiGroups: [tgsync.dev]
  resources: [targetgroupsyncs]
  verbs: [get, list, watch, create, update, patch]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
{{- end }}
{{- if $own }}
- apiGroups: [elbv2.k8s.aws]
  resources: [targetgroupbindings/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}
{{- if and .Values.rbac.sharedGroups (ne .Values.mode "assist") }}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get{{ if $own }}, create, patch, delete{{ end }}]
{{- end }}
{{- end -}}

{{/* A role and its binding. Without a namespace, they are the cluster's. */}}
{{- define "tgsync.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $name := print (include "tgsync.name" .root) .suffix }}
{{- range $object := list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $object }}
metadata:
  name: {{ $name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "tgsync.labels" $.root | nindent 4 }}
{{- if eq $object $kind }}
rules:
  {{- trim $.rules | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "tgsync.serviceAccount" $.root | quote }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The Leases of other installs can have any name, so the right to find them cannot be limited to one. */}}
{{- define "tgsync.clusterRules" -}}
{{- $settings := include "tgsync.settings" . | fromYaml -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- if ne .Values.mode "observe" }}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
{{- if not $settings.lbc.leaseNamespace }}
{{ include "tgsync.lbcLeaseRules" $settings.lbc.leaseName }}
{{- end }}
{{- end }}
{{- if include "tgsync.webhook" . }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}
{{- if include "tgsync.selfSigned" . }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  resourceNames: [{{ include "tgsync.name" . }}]
  verbs: [get, list, watch, patch]
{{- end }}
{{- if not $settings.scope.namespaces }}
{{ include "tgsync.bindingRules" . }}
{{- else if and .Values.rbac.listAllBindings (eq .Values.mode "own") }}
- apiGroups: [elbv2.k8s.aws]
  resources: [targetgroupbindings]
  verbs: [list]
{{- end }}
{{- end -}}

{{/* Lists and watches of a Lease select it by name. A create cannot be limited so. */}}
{{- define "tgsync.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote . }}]
  verbs: [get, list, watch, patch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
{{- end -}}

{{- define "tgsync.lbcLeaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ quote . }}]
  verbs: [get, list, watch]
{{- end -}}

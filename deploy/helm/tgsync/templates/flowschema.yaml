{{- if and (dig "enabled" true (.Values.flowSchema | default dict)) (ne .Values.mode "observe") }}
{{- $settings := include "tgsync.settings" . | fromYaml }}
{{- /* The built-in schemas for elections take no PATCH, and nothing from outside kube-system. */}}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "tgsync.name" . }}-lease
  labels:
    {{- include "tgsync.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: {{ include "tgsync.serviceAccount" . | quote }}
            namespace: {{ .Release.Namespace | quote }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, patch]
          namespaces: [{{ $settings.leader.namespace | default .Release.Namespace | quote }}]
{{- end }}

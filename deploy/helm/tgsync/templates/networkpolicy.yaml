{{- if .Values.networkPolicy.enabled }}
{{- $ingress := list }}
{{- with .Values.networkPolicy.adminFrom }}
{{- $ingress = append $ingress (dict "ports" (list (dict "port" "admin")) "from" .) }}
{{- end }}
{{- if include "tgsync.webhook" . }}
{{- $ingress = append $ingress (dict "ports" (list (dict "port" "webhook"))) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "tgsync.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    {{- toYaml $ingress | nindent 4 }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

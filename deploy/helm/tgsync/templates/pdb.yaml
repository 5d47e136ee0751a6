{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
spec:
  # Unlike minAvailable, this lets a drain evict a lone replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tgsync.selector" . | nindent 6 }}
{{- end }}

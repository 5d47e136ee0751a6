apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
data:
  tgsync.yaml: |
    {{- include "tgsync.config" . | nindent 4 }}

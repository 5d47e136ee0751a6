apiVersion: v1
kind: Service
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "tgsync.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9090, targetPort: admin}
    {{- if include "tgsync.webhook" . }}
    - {name: webhook, port: 443, targetPort: webhook}
    {{- end }}

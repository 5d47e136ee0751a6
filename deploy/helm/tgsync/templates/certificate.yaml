{{- if and (include "tgsync.webhook" .) .Values.webhook.certManager.enabled }}
{{- $name := include "tgsync.name" . }}
{{- $issuer := .Values.webhook.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "tgsync.tlsSecret" . }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef:
    {{- $issuer | default (dict "name" $name) | toYaml | nindent 4 }}
{{- if not $issuer }}
{{- /* A CA that outlasts the certificate keeps it trusted while a renewal reaches the pods. */}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "tgsync.metadata" . | nindent 2 }}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tgsync.labels" . | nindent 4 }}
spec:
  secretName: {{ $name }}-ca
  isCA: true
  commonName: {{ $name }}-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tgsync.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}

{{- if and (ne .Values.mode "observe") (lookup "v1" "Namespace" "" "kube-system") }}
{{- $leader := (include "tgsync.settings" . | fromYaml).leader }}
{{- /*
An uninstall takes the rights away before the pods stop, so the leader cannot release its Lease.
This hook has Helm delete it, which needs no pod and no image that works. It is only for a
Helm that sees the cluster: Argo CD would try to create the Lease, and never finish deleting.
*/}}
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $leader.leaseName | quote }}
  namespace: {{ $leader.namespace | default .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

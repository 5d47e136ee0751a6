{{- /* Deleting a CRD deletes every object of its kind, so Helm, Argo CD and Flux are each told to leave it. */}}
{{- $kept := dict
  "helm.sh/resource-policy" "keep"
  "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"
  "kustomize.toolkit.fluxcd.io/prune" "disabled"
}}
{{- if and .Values.crds.targetGroupSync (ne .Values.mode "observe") }}
{{- $crd := .Files.Get "files/targetgroupsync.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" $kept }}
{{ toYaml $crd }}
{{- end }}

{{- $crd := .Files.Get "files/targetgroupbinding.yaml" | fromYaml }}
{{- if eq (toString .Values.crds.targetGroupBinding) "always" }}
{{- if ne .Values.mode "own" }}
{{- fail (printf "in mode %s the TargetGroupBinding CRD is LBC's: unset crds.targetGroupBinding" .Values.mode) }}
{{- end }}
{{- $_ := set $crd.metadata "annotations" $kept }}
---
{{ toYaml $crd }}

{{- /*
The cluster's CRD may be LBC's. So by default it is rendered only when the cluster is known to have
none: without a cluster, every lookup is empty, even that of kube-system. As a hook it is no part of
the release, so no upgrade, rollback or uninstall touches it later. The crds directory would not do:
Helm 4 and `--include-crds` apply it over an existing one.
*/}}
{{- else if and .Values.crds.targetGroupBinding (eq .Values.mode "own") (lookup "v1" "Namespace" "" "kube-system") }}
{{- if not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

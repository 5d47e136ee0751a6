{{- if and .Values.crds.targetGroupSync (ne .Values.mode "observe") }}
{{- $crd := .Files.Get "files/targetgroupsync.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
{{- end }}

{{- /*
Deleting the TargetGroupBinding CRD deletes every binding, and the cluster's may be LBC's. So it is
rendered only when the cluster is known to have none: without a cluster, every lookup is empty, even
that of kube-system. As a hook it is no part of the release, so no upgrade, rollback or uninstall
touches it later. The crds directory would not do: Helm 4 and `--include-crds` apply it over an
existing one.
*/}}
{{- if and .Values.crds.targetGroupBinding (eq .Values.mode "own") (lookup "v1" "Namespace" "" "kube-system") }}
{{- $crd := .Files.Get "files/targetgroupbinding.yaml" | fromYaml }}
{{- if not (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/hook" "pre-install,pre-upgrade") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}

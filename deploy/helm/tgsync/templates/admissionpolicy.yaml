{{- $writesConfigMaps := and .Values.rbac.sharedGroups (eq .Values.mode "own") }}
{{- /* `helm upgrade --reuse-values` can leave the value unset. */}}
{{- $wanted := and .Values.rbac.create (dig "admissionPolicy" true .Values.rbac) }}
{{- if and $wanted (or $writesConfigMaps (include "tgsync.selfSigned" .)) }}
{{- if semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version }}
{{- fail "before 1.30, Kubernetes has no admission policy to confine tgsync's rights on ConfigMaps and on its webhooks: upgrade it, or accept that with rbac.admissionPolicy=false" }}
{{- end }}
{{- $name := include "tgsync.name" . }}
{{- /* RBAC can limit a right neither to a prefix of names nor to one field. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "tgsync.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: is-tgsync
      expression: {{ printf "request.userInfo.username == %q" (printf "system:serviceaccount:%s:%s" .Release.Namespace (include "tgsync.serviceAccount" .)) | quote }}
  variables:
    - {name: isConfigMap, expression: "request.resource.resource == 'configmaps'"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    # All that can be set in a webhook configuration but the caBundles.
    {{- range $side := list "new" "old" }}
    - name: {{ $side }}Metadata
      expression: >-
        [variables.{{ $side }}.metadata].map(it, [
          dyn(it.?labels), dyn(it.?annotations), dyn(it.?ownerReferences), dyn(it.?finalizers)])
    - name: {{ $side }}Webhooks
      expression: >-
        variables.{{ $side }}.?webhooks.orValue([]).map(it, [
          dyn(it.name), dyn(it.clientConfig.?url), dyn(it.clientConfig.?service), dyn(it.?rules),
          dyn(it.?namespaceSelector), dyn(it.?objectSelector), dyn(it.?matchConditions), dyn(it.?matchPolicy),
          dyn(it.?failurePolicy), dyn(it.?reinvocationPolicy), dyn(it.?sideEffects), dyn(it.?timeoutSeconds),
          dyn(it.?admissionReviewVersions)])
    {{- end }}
  validations:
    - expression: "!variables.isConfigMap || request.name.startsWith('aws-lbc-targets-')"
      reason: Forbidden
      message: tgsync may write only the ConfigMaps of shared groups, whose names begin with aws-lbc-targets-
    - expression: >-
        variables.isConfigMap ||
        (variables.newMetadata == variables.oldMetadata && variables.newWebhooks == variables.oldWebhooks)
      reason: Forbidden
      message: tgsync may change nothing in a webhook configuration but the caBundles
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tgsync.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

# Registers tgsync's webhooks, as the chart does by itself. It expects a Service named tgsync in
# kube-system whose port 443 leads to webhook.listen on every replica. `tgsync run --self-signed tgsync`
# fills in each caBundle; otherwise add it, or have cert-manager inject it. In mode assist, keep only
# those for tgsync.dev/safe-drain. Before Kubernetes 1.30, leave out sleeps.tgsync.dev.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tgsync
webhooks:
  - name: readiness-gates.tgsync.dev
    clientConfig:
      service: {namespace: kube-system, name: tgsync, path: /mutate-v1-pod}
    namespaceSelector:
      matchLabels: {elbv2.k8s.aws/pod-readiness-gate-inject: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: quic-server-ids.tgsync.dev
    clientConfig:
      service: {namespace: kube-system, name: tgsync, path: /mutate-v1-pod-server-id}
    namespaceSelector:
      matchLabels: {elbv2.k8s.aws/quic-server-id-inject: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
  - name: sleeps.tgsync.dev
    clientConfig:
      service: {namespace: kube-system, name: tgsync, path: /mutate-v1-pod-drain}
    namespaceSelector:
      matchLabels: {tgsync.dev/safe-drain: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    failurePolicy: Ignore
    # A sidecar that a later webhook adds must sleep too.
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 3
    sideEffects: None
    admissionReviewVersions: [v1]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: tgsync
webhooks:
  - name: evictions.tgsync.dev
    clientConfig:
      service: {namespace: kube-system, name: tgsync, path: /validate-v1-eviction}
    namespaceSelector:
      matchLabels: {tgsync.dev/safe-drain: enabled}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]

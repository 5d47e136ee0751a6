# Made from config/webhook.yaml by `TGSYNC_REGENERATE=1 cargo test --test deploy generated`.
# Registers tgsync's pod webhooks, as the chart does by itself. It expects a Service named tgsync in
# kube-system whose port 443 leads to webhook.listen on every replica. Add caBundle to both
# clientConfigs, or have cert-manager inject it.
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

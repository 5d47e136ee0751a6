# Installs tgsync with Argo CD. Set the repository, the cluster's name and the image.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: tgsync
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/tgsync.git
    targetRevision: main
    path: deploy/helm/tgsync
    helm:
      releaseName: tgsync
      valuesObject:
        clusterName: prod
        image:
          repository: registry.example.com/tgsync
        crds:
          # Argo CD cannot tell the chart whether the cluster has this CRD. If it has LBC's, set this to false.
          targetGroupBinding: always
  destination:
    server: https://kubernetes.default.svc
    namespace: tgsync
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, RespectIgnoreDifferences=true]
  # Each replica adds its own certificate here. With webhook.existingSecret, take this list out.
  ignoreDifferences:
    - group: admissionregistration.k8s.io
      kind: MutatingWebhookConfiguration
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]
    - group: admissionregistration.k8s.io
      kind: ValidatingWebhookConfiguration
      jqPathExpressions: [".webhooks[]?.clientConfig.caBundle"]

# Installs tgsync with Flux. Set the repository, the cluster's name and the image.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: tgsync
  namespace: flux-system
spec:
  url: https://git.example.com/platform/tgsync.git
  ref: {branch: main}
  interval: 10m
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: tgsync
  namespace: flux-system
spec:
  releaseName: tgsync
  targetNamespace: tgsync
  storageNamespace: tgsync
  interval: 10m
  chart:
    spec:
      chart: deploy/helm/tgsync
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: tgsync}
  install: {createNamespace: true}
  values:
    clusterName: prod
    image:
      repository: registry.example.com/tgsync

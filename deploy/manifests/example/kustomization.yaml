# Copy this directory, and set the image, the role and the config.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The base gives the rights, so it must be the one for the mode in tgsync.yaml.
resources: [../own]
images:
  - {name: tgsync, newName: registry.example.com/tgsync}
configMapGenerator:
  - {name: tgsync, namespace: kube-system, files: [tgsync.yaml]}
patches:
  # For IRSA. With EKS Pod Identity, leave this out.
  - patch: |
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: tgsync
        namespace: kube-system
        annotations:
          eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/tgsync

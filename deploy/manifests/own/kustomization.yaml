# A base for mode own. An overlay adds the config and the image, as ../example does.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [tgsync.yaml]

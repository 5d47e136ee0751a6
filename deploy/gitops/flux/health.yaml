# For the spec of each Flux Kustomization that has bindings, with Flux 2.5 or later and tgsync in mode own.
# Without it, Flux takes a binding that has no status yet for ready.
wait: true
healthCheckExprs:
  - apiVersion: elbv2.k8s.aws/v1beta1
    kind: TargetGroupBinding
    current: >-
      status.conditions.exists(it,
        it.type == 'Ready' && it.status == 'True' && it.observedGeneration == metadata.generation)

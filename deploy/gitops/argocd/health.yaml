# A patch for the ConfigMap argocd-cm. With it, a binding is healthy once its target group matches its endpoints.
# Use it only in mode own: in the other modes bindings have no Ready condition, and would stay Progressing.
data:
  resource.customizations.health.elbv2.k8s.aws_TargetGroupBinding: |
    -- The Service of a new binding may be a moment behind it.
    local byReason = {Syncing = "Progressing", BackendNotFound = "Progressing", Paused = "Suspended"}
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == obj.metadata.generation then
        if condition.status == "True" then
          return {status = "Healthy", message = condition.message}
        end
        return {status = byReason[condition.reason] or "Degraded", message = condition.message}
      end
    end
    return {status = "Progressing", message = "Waiting for tgsync to sync this binding"}

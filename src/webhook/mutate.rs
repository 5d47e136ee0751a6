//! The JSON patches for a new pod.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::{
    cluster::pod::{GATE_PREFIX, LONGEST_GATE_NAME, QUIC_VARIABLE},
    model::Name,
};

/// Gates of the ALB Ingress Controller, which nothing would ever open.
const LEGACY_PREFIX: &str = "target-health.alb.ingress.k8s.aws";
const QUIC_CONTAINERS: &str = "service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers";

pub fn gates(pod: &Pod, bindings: &[Name]) -> Vec<Value> {
    let usable = bindings.iter().filter(|name| name.as_str().len() <= LONGEST_GATE_NAME);
    let wanted: Vec<String> = usable.map(|name| format!("{GATE_PREFIX}{name}")).collect();
    if wanted.is_empty() {
        return Vec::new();
    }
    let declared =
        pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten()).map(|gate| &gate.condition_type);
    let kept = declared.filter(|kind| !kind.starts_with(LEGACY_PREFIX) && !wanted.contains(kind));
    let gates: Vec<Value> = kept.chain(&wanted).map(|kind| json!({"conditionType": kind})).collect();
    vec![json!({"op": "add", "path": "/spec/readinessGates", "value": gates})]
}

/// An id in the manifest is replaced: copied to every replica, it would not be unique.
pub fn server_ids(pod: &Pod, mut new_id: impl FnMut() -> [u8; 8]) -> Vec<Value> {
    let listed = pod.metadata.annotations.as_ref().and_then(|all| all.get(QUIC_CONTAINERS));
    let Some((listed, spec)) = listed.zip(pod.spec.as_ref()) else { return Vec::new() };
    let mut patch = Vec::new();
    for (field, containers) in
        [("containers", &spec.containers[..]), ("initContainers", spec.init_containers.as_deref().unwrap_or_default())]
    {
        for (position, container) in containers.iter().enumerate() {
            if !listed.split(',').any(|name| name.trim() == container.name) {
                continue;
            }
            let path = format!("/spec/{field}/{position}/env");
            let variable = json!({"name": QUIC_VARIABLE, "value": BASE64_STANDARD.encode(new_id())});
            let env = container.env.as_deref().unwrap_or_default();
            patch.push(match env.iter().rposition(|it| it.name == QUIC_VARIABLE) {
                Some(existing) => json!({"op": "replace", "path": format!("{path}/{existing}"), "value": variable}),
                None if env.is_empty() => json!({"op": "add", "path": path, "value": [variable]}),
                // First, so that other variables can refer to it.
                None => json!({"op": "add", "path": format!("{path}/0"), "value": variable}),
            });
        }
    }
    patch
}
